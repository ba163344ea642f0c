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

std::string short_name(const model::Holder& holder) {
  if (!holder.identity) return "another user";
  const model::Holder::Identity& who = *holder.identity;
  if (model::is_pod_name(who.job) && who.metered) return model::job_title(who.job);
  return fmt::format("{} ({}{})",
                     who.job.empty() ? who.cgroup.substr(who.cgroup.rfind('/') + (who.cgroup == "/" ? 0 : 1))
                                     : model::job_title(who.job),
                     user_name(who.uid), who.metered ? "" : ", no shim");
}

double pool_fullness(const model::TableUse& use) {
  return !use.pool ? -1 : static_cast<double>(use.pool->used) / static_cast<double>(std::max<Count>(use.pool->size, 1));
}

std::optional<Resource> fullest_pool(const model::DeviceUse& device) {
  Resource fullest = Resource::qp;
  for (const Resource resource : kResources) {
    if (pool_fullness(device.tables[resource]) > pool_fullness(device.tables[fullest])) fullest = resource;
  }
  return device.tables[fullest].pool ? std::optional(fullest) : std::nullopt;
}

std::string pool_text(const model::DeviceUse& device, Resource resource, std::size_t named) {
  const model::Pool pool = device.tables[resource].pool.value_or(model::Pool());
  std::string text = fmt::format("{}'s {}pool has {} of {} {} in use", device.name, pool.is_observed ? "observed " : "",
                                 amount_text(resource, pool.used), amount_text(resource, pool.size), key_of(resource));
  for (std::size_t index = 0; index < std::min(named, pool.holders.size()); ++index)
    text += fmt::format("{} {} by {}", index == 0 ? ":" : ",", amount_text(resource, pool.holders[index].count),
                        short_name(pool.holders[index]));
  return text;
}

std::string shortfall_text(const model::DeviceUse& device, Resource resource) {
  const model::Pool pool = device.tables[resource].pool.value_or(model::Pool());
  if (pool.shortfall() == 0 || pool.is_observed) return "";
  return fmt::format("the guarantee is short of {} {} until the pool is back within its size; {}",
                     amount_text(resource, pool.shortfall()), key_of(resource), pool_text(device, resource));
}

std::string ending_command(const model::Holder::Identity& holder) {
  const std::string job = shell_word(holder.job);
  if (const auto pod = model::split_pod_name(holder.job))
    return fmt::format("kubectl delete pod -n {} {}", shell_word(pod->space), shell_word(pod->name));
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
