#include "causes/request.h"

#include <endian.h>
#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "uverbs/command_table.h"

namespace rdmacg::causes {
namespace {

constexpr std::array kVerbNames{"create",
                                "open_device",
                                "alloc_pd",
                                "create_cq",
                                "create_qp",
                                "create_srq",
                                "reg_mr",
                                "rereg_mr",
                                "reg_dmabuf_mr",
                                "alloc_mw",
                                "create_ah",
                                "modify_qp",
                                "create_comp_channel",
                                "open_event_file",
                                "create_flow",
                                "alloc_dm",
                                "open_xrcd",
                                "devx_obj_create",
                                "devx_umem_reg",
                                "alloc_uar",
                                "hold_device",
                                "open",
                                "madvise",
                                "rdma_cm",
                                "rdma_bind_addr",
                                "rdma_listen",
                                "rdma_resolve_addr",
                                "rdma_resolve_route",
                                "rdma_connect",
                                "rdma_accept",
                                "transfer"};
static_assert(kVerbNames.size() == static_cast<std::size_t>(Verb::transfer) + 1);

constexpr std::array kFieldNames{"",
                                 "address",
                                 "length",
                                 "access",
                                 "iova",
                                 "flags",
                                 "cqe",
                                 "comp_vector",
                                 "qp_type",
                                 "max_send_wr",
                                 "max_recv_wr",
                                 "max_send_sge",
                                 "max_recv_sge",
                                 "max_inline_data",
                                 "max_wr",
                                 "max_sge",
                                 "srq_type",
                                 "mw_type",
                                 "dgid",
                                 "dgid",
                                 "dlid",
                                 "gid_index",
                                 "port",
                                 "is_global",
                                 "attr_mask",
                                 "qp_state",
                                 "opcode",
                                 "firmware_status",
                                 "syndrome",
                                 "",
                                 "",
                                 "",
                                 "",
                                 "",
                                 "",
                                 "sgid",
                                 "sgid",
                                 "peer_port",
                                 "own_port",
                                 "reject_reason",
                                 "private_data_len",
                                 "cur_qp_state",
                                 "qkey",
                                 "pkey_index",
                                 "path_mtu",
                                 "max_rd_atomic",
                                 "max_dest_rd_atomic",
                                 "port_num",
                                 "timeout"};
static_assert(kFieldNames.size() == static_cast<std::size_t>(Field::timeout) + 1);

// In the order of Resource. One that is left out at the end gets Verb::create.
constexpr std::array<Verb, kResourceCount> kUsualVerbs{
    Verb::create_cq, Verb::create_qp, Verb::reg_mr, Verb::alloc_mw,    Verb::create_ah, Verb::create_srq,
    Verb::alloc_pd,  Verb::create,    Verb::create, Verb::open_device, Verb::reg_mr,    Verb::alloc_uar};

constexpr std::array kHexFields{Field::address, Field::access,          Field::iova,     Field::flags, Field::attr_mask,
                                Field::opcode,  Field::firmware_status, Field::syndrome, Field::qkey};

// A value that a meter sends inside another.
struct Part {
  Field whole;
  unsigned offset;  // in bytes
  unsigned size;
  Field field;
  Count attribute;  // it is only left over in a modify_qp unless attr_mask has this; 0 if it always counts
};

constexpr std::array kParts{
    Part{Field::from_attr_mask, 0, 4, Field::attr_mask, 0},
    Part{Field::from_attr_mask, 4, 4, Field::qkey, IBV_QP_QKEY},
    Part{Field::from_sgid_index, 0, 1, Field::gid_index, 0},
    Part{Field::from_sgid_index, 6, 1, Field::is_global, 0},
    Part{Field::from_sgid_index, 7, 1, Field::port, 0},
    Part{Field::from_qp_access_flags, 0, 4, Field::access, IBV_QP_ACCESS_FLAGS},
    Part{Field::from_qp_access_flags, 4, 2, Field::pkey_index, IBV_QP_PKEY_INDEX},
    Part{Field::from_qp_state, 0, 1, Field::qp_state, IBV_QP_STATE},
    Part{Field::from_qp_state, 2, 1, Field::path_mtu, IBV_QP_PATH_MTU},
    Part{Field::from_qp_state, 5, 1, Field::max_rd_atomic, IBV_QP_MAX_QP_RD_ATOMIC},
    Part{Field::from_qp_state, 6, 1, Field::max_dest_rd_atomic, IBV_QP_MAX_DEST_RD_ATOMIC},
    Part{Field::from_port_num, 0, 1, Field::port_num, IBV_QP_PORT},
    Part{Field::from_port_num, 1, 1, Field::timeout, IBV_QP_TIMEOUT},
    Part{Field::transition, 0, 1, Field::cur_qp_state, 0},
    Part{Field::transition, 1, 1, Field::qp_type, 0},
};

// The number in "LABEL...(0x8)".
std::optional<Count> code_after(std::string_view line, std::string_view label) {
  const std::size_t start = line.find("(0x", line.find(label));
  if (start == std::string_view::npos) return std::nullopt;
  return parse_number<Count>(line.substr(start + 3, line.find(')', start) - start - 3), 16);
}

}  // namespace

const char* name_of(Verb verb) { return kVerbNames.at(static_cast<std::size_t>(verb)); }
const char* name_of(Field field) { return kFieldNames.at(static_cast<std::size_t>(field)); }

Request::Request(const VerbArguments& arguments, Resource resource) {
  const bool is_known = arguments.verb != 0 && arguments.verb < kVerbNames.size();
  verb_ = is_known ? static_cast<Verb>(arguments.verb) : kUsualVerbs.at(index_of(resource));
  for (std::size_t slot = 0; slot < kArgumentSlots; ++slot) {
    if (arguments.fields[slot] == 0 || arguments.fields[slot] >= kFieldNames.size()) continue;
    const auto field = static_cast<Field>(arguments.fields[slot]);
    const Count value = arguments.values[slot];
    values_[field] = field == Field::opcode || field == Field::peer_port || field == Field::own_port
                         ? be16toh(static_cast<std::uint16_t>(value))
                     : field == Field::syndrome ? be32toh(static_cast<std::uint32_t>(value))
                                                : value;
  }
  for (const Part& part : kParts) {
    const std::optional<Count> whole = (*this)[part.whole];
    if (whole && ((*this)[Field::attr_mask].value_or(0) & part.attribute) == part.attribute)
      values_[part.field] = *whole >> 8 * part.offset & ~Count{0} >> (64 - 8 * part.size);
  }
  for (const Part& part : kParts) values_.erase(part.whole);
  if (is_of_connection(verb_)) return;
  // These are only left over in the command unless it says that they count.
  const bool has_address = ((*this)[Field::attr_mask].value_or(IBV_QP_AV) & IBV_QP_AV) != 0;
  for (const Field field : {Field::dlid, Field::port, Field::is_global}) {
    if (!has_address) values_.erase(field);
  }
  for (const Field field : {Field::dgid_start, Field::dgid_end, Field::gid_index}) {
    if ((*this)[Field::is_global].value_or(0) == 0) values_.erase(field);
  }
}

std::optional<Count> Request::operator[](Field field) const {
  const auto found = values_.find(field);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<host::Gid> Request::gid_in(Field first, Field second) const {
  const auto start = (*this)[first];
  const auto end = (*this)[second];
  return start && end ? std::optional(std::bit_cast<host::Gid>(std::array{*start, *end})) : std::nullopt;
}

bool Request::has_firmware_run_out() const {
  constexpr Count kLimitsExceeded = 0x8;
  constexpr Count kNoResources = 0xf;
  const Count status = (*this)[Field::firmware_status].value_or(0);
  return status == kLimitsExceeded || status == kNoResources;
}

// A verb can take several commands, and a create of one kind can fail for want of another.
std::optional<Resource> Request::exhausted_table() const {
  constexpr Count kAllocUar = 0x802;
  if (!has_firmware_run_out()) return std::nullopt;
  const Count opcode = (*this)[Field::opcode].value_or(0);
  if (opcode == uverbs::kDevxCreateMkey) return Resource::mr;
  if (opcode == kAllocUar) return Resource::uar;
  for (const uverbs::DevxOpcode& row : uverbs::kDevxOpcodes) {
    if (row.opcode == opcode) return row.kind;
  }
  return std::nullopt;
}

// "CREATE_QP(0x500) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x65b500), err(-12)"
void Request::take_status_from(std::string_view line, int error) {
  const std::map<Verb, std::string_view> commands{
      {Verb::alloc_pd, "ALLOC_PD"},   {Verb::create_cq, "CREATE_CQ"},  {Verb::create_qp, "CREATE_QP"},
      {Verb::reg_mr, "CREATE_MKEY"},  {Verb::alloc_mw, "CREATE_MKEY"}, {Verb::create_srq, "CREATE_"},
      {Verb::alloc_uar, "ALLOC_UAR"}, {Verb::open_device, "ALLOC_"},   {Verb::modify_qp, "_QP("}};
  if ((*this)[Field::firmware_status]) return;  // the line may be about another process
  const bool has_other_errno = contains(line, "err(") && !contains(line, fmt::format("err(-{})", error));
  if (!commands.contains(verb_) || !contains(line, commands.at(verb_)) || has_other_errno) return;
  if (const auto status = code_after(line, "failed, status")) {
    values_[Field::firmware_status] = *status;
    values_[Field::syndrome] = code_after(line, "syndrome").value_or(0);
  }
}

model::Request Request::for_event() const {
  model::Request request;
  for (const auto& [field, value] : values_) {
    auto& shown = request[name_of(field)] = std::min(value, kMaxCount);
    if (value > kMaxCount || std::ranges::count(kHexFields, field) != 0) shown = fmt::format("{:#x}", value);
    if (field == Field::qp_type) shown = qp_type_name(value);
  }
  if (const auto gid = peer()) request[name_of(Field::dgid_start)] = host::gid_text(*gid);
  if (const auto gid = own()) request[name_of(Field::sgid_start)] = host::gid_text(*gid);
  return request;
}

std::string qp_type_name(Count type) {
  const std::map<Count, const char*> names{{2, "RC"},       {3, "UC"},        {4, "UD"},       {8, "RAW_PACKET"},
                                           {9, "XRC_SEND"}, {10, "XRC_RECV"}, {0xff, "DRIVER"}};
  return names.contains(type) ? names.at(type) : std::to_string(type);
}

std::string firmware_verdict(const Request& request) {
  const std::map<Count, const char*> names{
      {0x1, "internal error"},     {0x2, "bad operation"},     {0x3, "bad parameter"},     {0x4, "bad system state"},
      {0x5, "bad resource"},       {0x6, "resource busy"},     {0x7, "not ready"},         {0x8, "limits exceeded"},
      {0x9, "bad resource state"}, {0xa, "bad index"},         {0xf, "no resources"},      {0x10, "bad QP state"},
      {0x40, "bad size"},          {0x50, "bad input length"}, {0x51, "bad output length"}};
  const Count status = request[Field::firmware_status].value_or(0);
  return fmt::format("\"{}\" (status {:#x}, syndrome {:#x})", names.contains(status) ? names.at(status) : "unknown",
                     status, request[Field::syndrome].value_or(0));
}

}  // namespace rdmacg::causes
