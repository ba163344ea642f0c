// The tests that the rows of findings.cpp make. Each returns the reason, or nothing if it does not apply.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>

#include "base/text.h"
#include "causes/findings.h"

namespace rdmacg::causes::reasons {

using Reason = std::optional<std::string>;

template <typename... Args>
Reason when(bool applies, fmt::format_string<Args...> format, Args&&... args) {
  return applies ? Reason(fmt::format(format, std::forward<Args>(args)...)) : std::nullopt;
}

inline Reason always(const Facts& facts) { return std::strerror(facts.error); }

// The process.

inline Reason out_of_descriptors(const Facts& facts) {
  if (facts.descriptors.soft == kMaxCount) return always(facts);
  return fmt::format("the process has all the {} open files that RLIMIT_NOFILE allows", facts.descriptors.soft);
}

inline Reason memlock_with(const Facts& facts, Count bytes) {
  const host::ProcessLimit& memory = facts.locked_memory;
  const bool is_met = memory.soft != kMaxCount && memory.used + bytes > memory.soft;
  return when(bytes != 0 && is_met && (facts.error == ENOMEM || memory.soft == 0),
              "RLIMIT_MEMLOCK is {}, and {} is pinned", format_bytes(memory.soft), format_bytes(memory.used));
}

inline Reason past_memlock(const Facts& facts) { return memlock_with(facts, facts.bytes); }

// Only the kernel meter sees how large a queue's buffers are. An entry takes 64 bytes or more. Software devices pin
// none.
inline Reason queue_past_memlock(const Facts& facts) {
  Count entries = 0;
  for (const Field field : {Field::cqe, Field::max_send_wr, Field::max_recv_wr, Field::max_wr})
    entries += std::min<Count>(facts.request[field].value_or(0), 1 << 24);
  const bool is_known = facts.bytes != 0 || facts.device.driver == "rxe" || facts.device.driver == "siw";
  return memlock_with(facts, is_known ? 0 : std::max<Count>(64 * (entries + 1), 256 << 10));
}

inline Reason raw_packet(const Facts& facts) {
  return when(facts.request[Field::qp_type] == Count{IBV_QPT_RAW_PACKET}, "a RAW_PACKET queue pair needs CAP_NET_RAW");
}

// Sizes.

inline Reason above(const Facts& facts, std::initializer_list<Field> fields, const char* name, Count most) {
  for (const Field field : fields) {
    if (most != 0 && facts.request[field] > most) {
      return fmt::format("it asked for {} {}, and {} is {}", name_of(field), facts.request[field].value_or(0), name,
                         most);
    }
  }
  return std::nullopt;
}

inline Reason long_cq(const Facts& facts) { return above(facts, {Field::cqe}, "max_cqe", facts.device.max_cqe); }

inline Reason long_qp(const Facts& facts) {
  return above(facts, {Field::max_send_wr, Field::max_recv_wr}, "max_qp_wr", facts.device.max_qp_wr);
}

inline Reason wide_qp(const Facts& facts) {
  return above(facts, {Field::max_send_sge, Field::max_recv_sge}, "max_sge", facts.device.max_sge);
}

inline Reason long_srq(const Facts& facts) {
  return above(facts, {Field::max_wr}, "max_srq_wr", facts.device.max_srq_wr);
}

inline Reason wide_srq(const Facts& facts) {
  return above(facts, {Field::max_sge}, "max_srq_sge", facts.device.max_srq_sge);
}

inline bool is_on_demand(const Facts& facts) {
  return (facts.request[Field::access].value_or(0) & IBV_ACCESS_ON_DEMAND) != 0;
}

inline Reason long_mr(const Facts& facts) {
  return above(facts, {Field::length}, "max_mr_size", is_on_demand(facts) ? 0 : facts.device.max_mr_size);
}

inline Reason wrapping_range(const Facts& facts) {
  const Count length = facts.request[Field::length].value_or(0);
  return when(length > kMaxCount && !is_on_demand(facts), "its length is {:#x}, which is {} as a signed number", length,
              static_cast<std::int64_t>(length));
}

// libfabric doubles the size until it fails, on a QP that is too short for real work. Up to 32 bytes, the size is
// hardly the cause.
inline Reason probing_inline(const Facts& facts) {
  const Count bytes = facts.request[Field::max_inline_data].value_or(0);
  return when(facts.request[Field::max_send_wr] == Count{1} && bytes > 32,
              "it tried max_inline_data {} on a QP for one request", bytes);
}

// No device reports this one.
template <Count Most>
Reason inline_above(const Facts& facts) {
  return above(facts, {Field::max_inline_data}, "this driver's most", Most);
}

inline Reason zero_size(const Facts& facts) {
  for (const Field field : {Field::cqe, Field::max_wr, Field::length}) {
    if (facts.request[field] == Count{0}) return fmt::format("it asked for {} 0", name_of(field));
  }
  return std::nullopt;
}

inline Reason bad_vector(const Facts& facts) {
  const Count vectors = facts.device.num_comp_vectors;
  const Count asked = facts.request[Field::comp_vector].value_or(0);
  return when(vectors != 0 && asked >= vectors, "it asked for comp_vector {}, and the device has only 0 to {}", asked,
              vectors - 1);
}

// Memory.

inline Reason lacks_local_write(const Facts& facts) {
  const Count access = facts.request[Field::access].value_or(0);
  return when(
      (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0,
      "its access flags {:#x} allow remote writes without IBV_ACCESS_LOCAL_WRITE", access);
}

inline Reason iova_offset(const Facts& facts) {
  const Count address = facts.request[Field::address].value_or(0);
  const Count iova = facts.request[Field::iova].value_or(address);
  return when((address ^ iova) % static_cast<Count>(getpagesize()) != 0,
              "its address {:#x} and its iova {:#x} lie at different places in a page", address, iova);
}

inline Reason lacks_on_demand(const Facts& facts) {
  return when(is_on_demand(facts) && !facts.device.has_on_demand_paging,
              "it asked for IBV_ACCESS_ON_DEMAND, and the device has no on-demand paging");
}

inline Reason on_demand_race(const Facts& facts) {
  return when(is_on_demand(facts), "the on-demand range changed while it was being registered");
}

// Whether the part was seen, with all of `flags` and none of `lacking`.
inline bool part_is(const Facts& facts, __u32 flags, __u32 lacking = 0) {
  return (facts.part.flags & (kRangeWasSeen | flags | lacking)) == (kRangeWasSeen | flags);
}

inline Reason unmapped(const Facts& facts) {
  const Count into = facts.part.address - facts.request[Field::address].value_or(0);
  return when(part_is(facts, 0, kRangeIsMapped), "nothing is mapped at {:#x}, {}", facts.part.address,
              into == 0 ? "where the range begins" : format_bytes(into) + " into the range");
}

inline Reason device_memory(const Facts& facts) {
  return when(part_is(facts, kRangeIsDevice), "the range at {:#x} is a device's memory{}", facts.part.address,
              from_array(facts.part.name).empty() ? "" : ", mapped from " + from_array(facts.part.name));
}

inline Reason inaccessible(const Facts& facts) {
  return when(part_is(facts, kRangeIsMapped, kRangeIsReadable | kRangeIsWritable),
              "the range at {:#x} is reserved with no access (PROT_NONE), as GPU memory is", facts.part.address);
}

inline Reason read_only(const Facts& facts) {
  const Count access = facts.request[Field::access].value_or(0);
  return when(part_is(facts, kRangeIsMapped, kRangeIsWritable) && (access & kAccessesThatWrite) != 0,
              "the range at {:#x} is read-only, and the access flags {:#x} ask to write", facts.part.address, access);
}

inline Reason file_mapping(const Facts& facts) {
  return when(part_is(facts, kRangeIsFile), "the range at {:#x} is a {} mapping of the file {}", facts.part.address,
              part_is(facts, kRangeIsShared) ? "shared" : "private", from_array(facts.part.name));
}

inline Reason part_of_huge_page(const Facts& facts) {
  return when(part_is(facts, kRangeIsHuge), "the range at {:#x} is a part of a huge page, and fork protection is on",
              facts.part.address);
}

inline Reason out_of_mappings(const Facts& facts) {
  return when(facts.error == EAGAIN || part_is(facts, kRangeIsMapped),
              "the process has all the mappings that vm.max_map_count allows");
}

inline Reason unseen_range(const Facts& facts) {
  return when(!part_is(facts, 0), "the kernel cannot pin the range (EFAULT)");
}

// Addresses.

inline const host::Port::Address* source_of(const Facts& facts) {
  const auto index = facts.request[Field::gid_index];
  return index && facts.port && facts.port->addresses.contains(*index) ? &facts.port->addresses.at(*index) : nullptr;
}

// "the port has 0 (fe80::1, RoCE v2), 1 (192.0.2.1, RoCE v2)"
inline std::string usable_gids(const host::Port& port, bool (*fits)(const host::Gid&) = nullptr) {
  constexpr std::size_t kListed = 6;
  std::vector<std::string> list;
  for (const auto& [index, address] : port.addresses) {
    if (list.size() <= kListed && !address.is_foreign && (fits == nullptr || fits(address.gid))) {
      list.push_back(list.size() == kListed
                         ? "..."
                         : fmt::format("{} ({}, {})", index, host::gid_text(address.gid), address.type));
    }
  }
  const bool has_foreign =
      std::ranges::any_of(port.addresses, [](const auto& entry) { return entry.second.is_foreign; });
  return (has_foreign ? "this process can use " : "the port has ") + (list.empty() ? "none" : join(list, ", "));
}

inline std::string route_text(const Facts& facts) {
  const auto peer = facts.request.peer();
  const auto* source = source_of(facts);
  return (peer ? host::gid_text(*peer) : "the peer") +
         (source == nullptr ? ""
                            : fmt::format(" from {} (GID index {}, on {})", host::gid_text(source->gid),
                                          facts.request[Field::gid_index].value_or(0), source->interface));
}

inline Reason bad_port(const Facts& facts) {
  const Count port = facts.request[Field::port].value_or(facts.request[Field::port_num].value_or(1));
  return when(facts.device.ports != 0 && (port == 0 || port > facts.device.ports),
              "it named port {}, and the device has {}", port,
              facts.device.ports == 1 ? "only port 1" : fmt::format("ports 1 to {}", facts.device.ports));
}

inline Reason lacks_grh(const Facts& facts) {
  return when(facts.port && facts.port->is_ethernet && facts.request[Field::is_global] == Count{0},
              "its address has no GID (is_global is 0), and the port is Ethernet");
}

inline Reason empty_gid(const Facts& facts) {
  const auto index = facts.request[Field::gid_index];
  if (!facts.port || !index || source_of(facts) != nullptr) return std::nullopt;
  return fmt::format("GID index {} is {}; {}", *index,
                     *index < facts.port->gid_table_size ? "empty" : "past the end of the table",
                     usable_gids(*facts.port));
}

inline Reason foreign_gid(const Facts& facts) {
  const auto* source = source_of(facts);
  if (source == nullptr || !source->is_foreign || !facts.port) return std::nullopt;
  return fmt::format("GID index {} ({}) belongs to another network namespace; {}",
                     facts.request[Field::gid_index].value_or(0), host::gid_text(source->gid),
                     usable_gids(*facts.port));
}

inline Reason link_local_source(const Facts& facts) {
  const auto is_routed = [](const host::Gid& gid) { return !host::is_link_local(gid); };
  const auto is_routed_ipv6 = [](const host::Gid& gid) { return !host::is_ipv4(gid) && !host::is_link_local(gid); };
  const auto peer = facts.request.peer();
  const auto* source = source_of(facts);
  if (!peer || host::is_ipv4(*peer) || source == nullptr || !facts.port || !facts.port->is_ethernet ||
      is_routed(source->gid))
    return std::nullopt;
  if (is_routed(*peer)) {
    return fmt::format("a link-local GID cannot reach {}; of routed IPv6 GIDs, {}", route_text(facts),
                       usable_gids(*facts.port, is_routed_ipv6));
  }
  const bool has_better =
      std::ranges::any_of(facts.port->addresses, [&](const auto& each) { return is_routed(each.second.gid); });
  return when(has_better && facts.error != EINVAL && facts.port->state == "ACTIVE",
              "its GID is link-local, and did not reach {}; of routed GIDs, {}", route_text(facts),
              usable_gids(*facts.port, is_routed));
}

inline Reason unset_peer(const Facts& facts) {
  return when(facts.request.peer() == host::Gid{}, "the peer's GID is all zeros");
}

inline Reason mixed_families(const Facts& facts) {
  const auto peer = facts.request.peer();
  const auto* source = source_of(facts);
  if (!peer || source == nullptr || !facts.port || host::is_ipv4(*peer) == host::is_ipv4(source->gid))
    return std::nullopt;
  return fmt::format("IPv4 and IPv6 are mixed in the route to {}; {}", route_text(facts), usable_gids(*facts.port));
}

inline Reason port_down(const Facts& facts) {
  if (!facts.port || facts.port->state == "ACTIVE") return std::nullopt;
  return fmt::format("port {} is {}", facts.request[Field::port].value_or(1), facts.port->state);
}

inline Reason no_answer(const Facts& facts) {
  const bool has_no_peer = facts.request[Field::attr_mask] && !facts.request.peer();
  return when(!has_no_peer, "the address did not resolve: no answer came from {}", route_text(facts));
}

inline Reason no_route(const Facts& facts) {
  return "the address did not resolve: there is no route to " + route_text(facts);
}

// The device.

inline std::string use_text(const Facts& facts) {
  const model::TableUse& table = facts.table;
  return fmt::format("{}{}{}", table.is_lower_bound ? "at least " : "", table.used,
                     table.capacity ? fmt::format(" of {}", *table.capacity) : " in use");
}

inline std::string firmware_text(const Facts& facts) {
  return facts.request[Field::firmware_status] ? "; the firmware says " + firmware_verdict(facts.request) : "";
}

// Not if the firmware has given another reason.
inline bool could_be_exhaustion(const Facts& facts) {
  return may_mean_exhaustion(facts.request.verb(), facts.error, facts.device.driver) &&
         (!facts.request[Field::firmware_status] || facts.request.has_firmware_run_out());
}

// Whether the firmware has named a command that takes no entry of the table, such as one for a umem.
inline bool is_about_other_table(const Facts& facts) {
  return facts.request[Field::opcode] && facts.request.verb() != Verb::devx_obj_create &&
         !facts.request.exhausted_table();
}

inline Reason full_table(const Facts& facts) {
  const auto capacity = facts.table.capacity;
  return when(could_be_exhaustion(facts) && !is_about_other_table(facts) && capacity &&
                  model::is_full(facts.table.used, *capacity),
              "the device's table is full, with {}{}", use_text(facts), firmware_text(facts));
}

inline Reason out_of_doorbells(const Facts& facts) {
  const bool is_about_them =
      facts.request.verb() == Verb::alloc_uar || facts.request.exhausted_table() == Resource::uar;
  return when(is_about_them && could_be_exhaustion(facts), "the device has no doorbell page left, with {}{}",
              use_text(facts), firmware_text(facts));
}

inline Reason no_doorbell(const Facts& facts) {
  return when(facts.lacks_doorbell, "its context got no doorbell page when it was opened");
}

// The firmware says the same of a single object that is too large, so a table must be in real use.
inline Reason firmware_limit(const Facts& facts) {
  return when(could_be_exhaustion(facts) && facts.request.has_firmware_run_out() && !is_about_other_table(facts) &&
                  facts.table.used >= 256,
              "the device's table is full at {}{}{}", facts.table.is_lower_bound ? "more than " : "", facts.table.used,
              firmware_text(facts));
}

// The driver makes up this status itself.
inline Reason aborted(const Facts& facts) {
  return when(facts.request[Field::firmware_status] == Count{0xfe}, "the driver has given up on the adapter");
}

inline Reason firmware_refusal(const Facts& facts) {
  return when(facts.request[Field::firmware_status].has_value(), "the firmware says {}",
              firmware_verdict(facts.request));
}

inline Reason early_refusal(const Facts& facts) {
  const model::TableUse& table = facts.table;
  const bool is_known_place = table.ceiling && model::is_full(table.used, *table.ceiling);
  const bool is_in_heavy_use = table.capacity && table.used >= *table.capacity / 8 && table.used >= 256;
  return when(could_be_exhaustion(facts) && (is_known_place || is_in_heavy_use), "{}, with {} taken",
              std::strerror(facts.error), use_text(facts));
}

inline Reason registered_pages(const Facts& facts) {
  const Count most = facts.registered.capacity.value_or(kMaxCount);
  const Count used = facts.registered.used;
  return when(model::is_nearly_full(used + facts.bytes, most), "the device can register {}, and {} was registered",
              format_bytes(most), format_bytes(used));
}

inline Reason device_gone(const Facts& facts) { return when(facts.is_device_gone, "the device has been removed"); }

inline Reason device_lost(const Facts& /*facts*/) { return "the device was reset or removed"; }

inline Reason unsupported(const Facts& facts) {
  const auto type = facts.request[Field::qp_type];
  return fmt::format("the device does not support this {}{}", name_of(facts.request.verb()),
                     type ? ", of type " + qp_type_name(*type) : "");
}

}  // namespace rdmacg::causes::reasons
