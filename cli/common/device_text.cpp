#include "cli/common/device_text.h"

#include <fmt/format.h>

#include "base/text.h"
#include "cli/common/output.h"
#include "host/devices.h"
#include "model/job_name.h"

namespace rdmacg::cli {

std::set<std::string> device_names() {
  std::set<std::string> names;
  for (host::DeviceNode& device : host::list_devices()) names.insert(std::move(device.name));
  return names;
}

std::string percent_text(double share) {
  return share < 0 ? "-" : fmt::format("{}%", static_cast<Count>(std::min(100 * share, 9999.0) + 1e-9));
}

Resource fullest_table(const model::DeviceUse& device) {
  Resource fullest = Resource::qp;
  for (const Resource resource : kResources) {
    if (fullness(device.tables[resource]) > fullness(device.tables[fullest])) fullest = resource;
  }
  return fullest;
}

double fullness(const model::TableUse& use) {
  const Count size = use.size().value_or(0);
  return size == 0 ? -1 : static_cast<double>(use.used) / static_cast<double>(size);
}

std::string table_text(const std::string& device, Resource resource, const model::TableUse& use) {
  const std::string used = (use.is_lower_bound ? "at least " : "") + amount_text(resource, use.used);
  if (use.ceiling) {
    return fmt::format("{} has {} {} in use, and has refused at {} ({} of that)", device, used, key_of(resource),
                       *use.ceiling, percent_text(fullness(use)));
  }
  if (!use.capacity)
    return fmt::format("{} has {} {} in use, and reports no size for that table", device, used, key_of(resource));
  return fmt::format("{} has {} of {} {} in use ({})", device, used, amount_text(resource, use.capacity),
                     key_of(resource), percent_text(fullness(use)));
}

std::string holder_text(Resource resource, const model::Holder& holder) {
  const std::string count = amount_text(resource, holder.count);
  const auto& who = holder.identity;
  if (!who) return count + " by another user";
  return fmt::format("{} by {}{} of user {}, most of it in {}[{}]{}", count,
                     who->job.empty() ? "" : model::job_title(who->job) + " in ", who->cgroup, user_name(who->uid),
                     who->command, who->pid, who->metered ? "" : ", which has no shim");
}

std::string ending_command(const model::Holder::Identity& holder) {
  const std::string job = shell_word(holder.job);
  if (const std::size_t slash = holder.job.find('/'); slash != std::string::npos)
    return fmt::format("kubectl delete pod -n {} {}", shell_word(holder.job.substr(0, slash)),
                       shell_word(holder.job.substr(slash + 1)));
  if (holder.job.empty() || model::is_pod_name(holder.job)) return fmt::format("kill {}", holder.pid);
  if (holder.cgroup.starts_with("/lsf/")) return "bkill " + job;
  if (contains(holder.cgroup, "/jobid/")) return "qdel " + job;
  return fmt::format("scancel {0}, or scontrol requeue {0}", job);
}

std::string kernel_text(Resource resource, const model::TableUse& use) {
  std::vector<std::string> clients;
  clients.reserve(use.kernel_clients.size());
  for (const auto& [module, count] : use.kernel_clients) clients.push_back(fmt::format("{} {}", module, count));
  return fmt::format("{} by the kernel ({})", amount_text(resource, use.kernel), join(clients, ", "));
}

}  // namespace rdmacg::cli
