#include "daemon/shim_socket/holders.h"

#include <algorithm>

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kListed = 5;

}  // namespace

Holders::Holders(Node& node, const Group& below, const std::string& device, Resource resource) {
  for (const auto& [id, account] : node.accounts.all()) {
    if (account.opener.device != device || !account.group.is_within(below)) continue;
    metered_.insert(account.opener.pid);
    const Count held = account.held(resource);
    if (held == 0) continue;
    const Group* job = account.group.job_group();
    Holder& holder = holders_[{(job != nullptr ? *job : account.group).path, account.opener.uid}];
    holder.count += held;
    total_ += held;
    if (held <= holder.largest) continue;
    holder.largest = held;
    holder.job = job == nullptr ? "" : job->job.label();
    holder.pid = account.pid();
    holder.command = account.opener.command;
  }
}

void Holders::add_unmetered(const host::Hierarchy& hierarchy, const std::map<pid_t, Count>& by_process) {
  for (const auto& [pid, count] : by_process) {
    const auto process = host::Process::open(pid);
    if (!process || count == 0 || metered_.contains(pid)) continue;
    Holder& holder = holders_[{hierarchy.path_of(*process).value_or("/"), process->uid()}];
    holder.count += count;
    if (count > holder.largest) holder = {holder.count, count, "", pid, process->command(), false};
  }
}

Json Holders::largest() const {
  std::vector<const decltype(holders_)::value_type*> order;
  order.reserve(holders_.size());
  for (const auto& entry : holders_) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(), [](const auto* entry) { return entry->second.count; });
  order.resize(std::min(order.size(), kListed));
  Json list = Json::array();
  for (const auto* entry : order) {
    const auto& [where, holder] = *entry;
    list.push_back({{"cgroup", where.first},
                    {"uid", where.second},
                    {"job", or_null(holder.job)},
                    {"pid", holder.pid},
                    {"command", holder.command},
                    {"count", holder.count},
                    {"metered", holder.metered}});
  }
  return list;
}

}  // namespace rdmacg::daemon
