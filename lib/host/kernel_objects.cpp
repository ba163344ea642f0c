#include "host/kernel_objects.h"

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>

#include <functional>
#include <memory>

#include "base/text.h"
#include "host/process.h"

namespace rdmacg::host {
namespace {

struct Attributes {
  std::array<nlattr*, RDMA_NLDEV_ATTR_MAX> by_type{};

  [[nodiscard]] std::optional<std::uint32_t> u32(std::size_t type) const {
    return by_type.at(type) == nullptr ? std::nullopt : std::optional(nla_get_u32(by_type.at(type)));
  }
  [[nodiscard]] Count u64(std::size_t type) const {
    return by_type.at(type) == nullptr ? 0 : nla_get_u64(by_type.at(type));
  }
  [[nodiscard]] std::string text(std::size_t type) const {
    return by_type.at(type) == nullptr ? "" : nla_get_string(by_type.at(type));
  }
};

using Visit = std::function<void(const Attributes&)>;

// Thrown by dump(), and turned into a Result by each public function.
struct NetlinkError {
  int code;
};

int checked(int result) { return result < 0 ? throw NetlinkError{result} : result; }

template <typename Work>
auto attempt(const std::string& device, const Work& work) -> Result<decltype(work())> {
  try {
    return work();
  } catch (const NetlinkError& error) {
    return failure("cannot ask the kernel for the objects of {}: netlink: {}", device, nl_geterror(error.code));
  }
}

// Visits each message of the answer.
void dump(int command, std::optional<std::uint32_t> device, Visit visit) {
  const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(nl_socket_alloc(), nl_socket_free);
  const std::unique_ptr<nl_msg, void (*)(nl_msg*)> request(
      nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_DUMP), nlmsg_free);
  checked(socket && request ? nl_connect(socket.get(), NETLINK_RDMA) : -NLE_NOMEM);
  nl_socket_disable_auto_ack(socket.get());
  if (device) nla_put_u32(request.get(), RDMA_NLDEV_ATTR_DEV_INDEX, *device);
  const auto on_message = [](nl_msg* message, void* data) -> int {
    Attributes attributes;
    if (nlmsg_parse(nlmsg_hdr(message), 0, attributes.by_type.data(), RDMA_NLDEV_ATTR_MAX - 1, nullptr) == 0) {
      (*static_cast<Visit*>(data))(attributes);
    }
    return NL_OK;
  };
  nl_socket_modify_cb(socket.get(), NL_CB_VALID, NL_CB_CUSTOM, on_message, &visit);
  checked(nl_send_auto(socket.get(), request.get()));
  checked(nl_recvmsgs_default(socket.get()));
}

void each_entry(const Attributes& message, std::size_t table_type, const Visit& visit) {
  const nlattr* table = message.by_type.at(table_type);
  if (table == nullptr) return;
  int left = nla_len(table);
  for (auto* entry = static_cast<nlattr*>(nla_data(table)); nla_ok(entry, left) != 0; entry = nla_next(entry, &left)) {
    if (Attributes fields; nla_parse_nested(fields.by_type.data(), RDMA_NLDEV_ATTR_MAX - 1, entry, nullptr) == 0)
      visit(fields);
  }
}

void each_object(const std::string& device, Resource resource, const Visit& visit) {
  static const std::map<Resource, std::pair<int, std::size_t>> kTables{
      {Resource::pd, {RDMA_NLDEV_CMD_RES_PD_GET, RDMA_NLDEV_ATTR_RES_PD}},
      {Resource::cq, {RDMA_NLDEV_CMD_RES_CQ_GET, RDMA_NLDEV_ATTR_RES_CQ}},
      {Resource::qp, {RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_ATTR_RES_QP}},
      {Resource::mr, {RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_ATTR_RES_MR}},
      {Resource::srq, {RDMA_NLDEV_CMD_RES_SRQ_GET, RDMA_NLDEV_ATTR_RES_SRQ}},
      {Resource::hca_handle, {RDMA_NLDEV_CMD_RES_CTX_GET, RDMA_NLDEV_ATTR_RES_CTX}},
  };
  std::optional<std::uint32_t> index;
  dump(RDMA_NLDEV_CMD_GET, std::nullopt, [&](const Attributes& message) {
    if (from_bytes(message.text(RDMA_NLDEV_ATTR_DEV_NAME)) == device) index = message.u32(RDMA_NLDEV_ATTR_DEV_INDEX);
  });
  const auto& table = kTables.at(resource);
  if (index) dump(table.first, index, [&](const Attributes& message) { each_entry(message, table.second, visit); });
}

Count summary(const std::string& device, Resource resource) {
  Count count = 0;
  dump(RDMA_NLDEV_CMD_RES_GET, std::nullopt, [&](const Attributes& message) {
    if (from_bytes(message.text(RDMA_NLDEV_ATTR_DEV_NAME)) != device) return;
    each_entry(message, RDMA_NLDEV_ATTR_RES_SUMMARY, [&](const Attributes& entry) {
      if (entry.text(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME) == key_of(resource))
        count = entry.u64(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR);
    });
  });
  return count;
}

// The tracker names the thread that made an object.
class Creators {
 public:
  pid_t of(const Attributes& object) {
    const auto thread = static_cast<pid_t>(object.u32(RDMA_NLDEV_ATTR_RES_PID).value_or(0));
    const auto [entry, is_new] = processes_.try_emplace(thread);
    if (is_new) entry->second = Process::open(thread).map(&Process::leader).value_or(0);
    return entry->second;
  }

 private:
  std::map<pid_t, pid_t> processes_;
};

constexpr std::array kListedPdUsers{Resource::qp, Resource::mr, Resource::srq};

Count in_use(const std::string& device, Resource resource) {
  if (resource != Resource::ah) return summary(device, resource);
  Count users = 0;
  each_object(device, Resource::pd, [&](const Attributes& pd) { users += pd.u64(RDMA_NLDEV_ATTR_RES_USECNT); });
  for (const Resource listed : kListedPdUsers) users -= std::min(users, summary(device, listed));
  return users;
}

std::map<pid_t, Count> by_process(const std::string& device, Resource resource) {
  Creators creators;
  std::map<pid_t, Count> counts;
  if (resource != Resource::ah) {
    each_object(device, resource, [&](const Attributes& object) { ++counts[creators.of(object)]; });
    return counts;
  }
  each_object(device, Resource::pd,
              [&](const Attributes& pd) { counts[creators.of(pd)] += pd.u64(RDMA_NLDEV_ATTR_RES_USECNT); });
  for (const Resource listed : kListedPdUsers) {
    for (const auto& [pid, count] : by_process(device, listed)) counts[pid] -= std::min(counts[pid], count);
  }
  return counts;
}

std::map<pid_t, PerResource<Count>> by_opener(const std::string& device, bool with_objects) {
  Creators creators;
  std::map<pid_t, PerResource<Count>> counts;
  std::map<std::optional<std::uint32_t>, pid_t> by_context;
  std::map<std::optional<std::uint32_t>, pid_t> by_pd;
  each_object(device, Resource::hca_handle, [&](const Attributes& context) {
    ++counts[by_context[context.u32(RDMA_NLDEV_ATTR_RES_CTXN)] = creators.of(context)][Resource::hca_handle];
  });
  for (const Resource resource : kListedResources) {
    if (!with_objects) break;
    // PDs and CQs name their context; the other kinds name their PD.
    each_object(device, resource, [&](const Attributes& object) {
      const auto context = object.u32(RDMA_NLDEV_ATTR_RES_CTXN);
      const auto pd = object.u32(RDMA_NLDEV_ATTR_RES_PDN);
      const pid_t opener = context ? by_context[context] : by_pd[pd];
      if (resource == Resource::pd) by_pd[pd] = opener;
      ++counts[opener][resource];
    });
  }
  counts.erase(0);
  return counts;
}

}  // namespace

Result<Count> count_in_use(const std::string& device, Resource resource) {
  return attempt(device, [&] { return in_use(device, resource); });
}

Result<std::map<pid_t, Count>> count_by_process(const std::string& device, Resource resource) {
  return attempt(device, [&] { return by_process(device, resource); });
}

Result<std::map<pid_t, PerResource<Count>>> count_by_opener(const std::string& device, bool with_objects) {
  return attempt(device, [&] { return by_opener(device, with_objects); });
}

}  // namespace rdmacg::host
