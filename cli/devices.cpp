#include "cli/devices.h"

#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/records/sources.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

std::string percentage(const model::TableUse& use) { return percent_text(fullness(use)); }

std::string short_name(const model::Holder& holder) {
  if (!holder.identity) return "another user";
  const model::Holder::Identity& who = *holder.identity;
  return fmt::format(
      "{} ({}{})",
      who.job.empty() ? who.cgroup.substr(who.cgroup.rfind('/') + (who.cgroup == "/" ? 0 : 1)) : "job " + who.job,
      user_name(who.uid), who.metered ? "" : ", no shim");
}

void print_devices(const std::vector<model::DeviceUse>& devices) {
  using enum Table::Style;
  constexpr std::size_t kShownHolders = 3;
  Table table({{"DEVICE"},
               {"TABLE"},
               {"USED", number},
               {"KERNEL", number},
               {"CAPACITY", number},
               {"FULL", number},
               {"RESERVE", number},
               {"LARGEST HOLDERS"}});
  std::set<std::string> notes;
  for (const model::DeviceUse& device : devices) {
    for (const Resource resource : kResources) {
      const model::TableUse& use = device.tables[resource];
      if (resource == Resource::hca_object || (use.used == 0 && !use.size())) continue;
      Table::Cell holders;
      for (const model::Holder& holder : device.holders[resource]) {
        if (holders.size() < kShownHolders)
          holders.push_back(fmt::format("{} {}", amount_text(resource, holder.count), short_name(holder)));
      }
      for (const auto& [module, count] : use.kernel_clients) {
        if (module != "ib_core") holders.push_back(fmt::format("{} [{}]", count, module));
      }
      table.add({{device.name},
                 {key_of(resource)},
                 {amount_text(resource, use.used) + (use.is_lower_bound ? "+" : "")},
                 {amount_text(resource, use.kernel)},
                 {amount_text(resource, use.capacity)},
                 {percentage(use)},
                 {amount_text(resource, use.reserve)},
                 holders});
      if (use.is_lower_bound)
        notes.insert("+ is a lower bound: processes without the shim may hold more. See rdmactl audit.");
      if (use.ceiling) {
        notes.insert(fmt::format(
            "{} has refused {} at {}, so FULL is of that. If it is the real size, put this in the policy: {}",
            device.name, key_of(resource), *use.ceiling, policy::capacity_line(device.name, resource, *use.ceiling)));
      }
    }
  }
  table.print();
  for (const std::string& note : notes) print_line(note);
}

// One row for each device, with its fullest table. The fullest comes first.
void print_fullest(const std::vector<NodeState>& nodes, const Arguments& arguments) {
  constexpr std::size_t kShownDevices = 40;
  using enum Table::Style;
  std::multimap<double, std::vector<std::string>, std::greater<>> rows;
  for (const NodeState& node : nodes) {
    for (const model::DeviceUse& device : node.devices) {
      const Resource resource = fullest_table(device);
      const model::TableUse& use = device.tables[resource];
      const auto& holders = device.holders[resource];
      rows.insert(
          {fullness(use),
           {node.host, device.name, key_of(resource), amount_text(resource, use.used) + (use.is_lower_bound ? "+" : ""),
            percentage(use), local_time(node.time).substr(5, 11),
            holders.empty() ? "-" : shortened(short_name(holders.front()), line_width() / 3)}});
    }
  }
  Table table(
      {{"NODE", name}, {"DEVICE"}, {"TABLE"}, {"USED", number}, {"FULL", number}, {"AS OF"}, {"LARGEST HOLDER"}});
  std::size_t shown = 0;
  for (auto row = rows.begin(); row != rows.end() && (arguments.all || shown < kShownDevices); ++row, ++shown)
    table.add_plain(row->second);
  rows.empty() ? print_line("No node has told of an RDMA device.") : table.print();
  if (shown < rows.size())
    print_line(fmt::format("These are the fullest {} of {} devices; --all shows them all.", shown, rows.size()));
  std::vector<std::string> disabled;
  for (const NodeState& node : nodes) {
    if (node.is_disabled) disabled.push_back(node.host);
  }
  if (!disabled.empty()) print_folded("", fmt::format("Limits are disabled on {}.", node_list(disabled)));
}

int devices_of_many_nodes(const Arguments& arguments) {
  std::vector<NodeState> nodes;
  Selection selection = selection_of(arguments);
  selection.with_devices = true;
  const Coverage coverage =
      read_records(arguments, selection, {.node = [&](NodeState& node) { nodes.push_back(std::move(node)); }});
  if (!arguments.json) {
    print_fullest(nodes, arguments);
    return coverage.complain();
  }
  Json list = Json::array();
  for (const NodeState& node : nodes) {
    for (const model::DeviceUse& device : node.devices) {
      list.emplace_back(device).update(
          {{"host", node.host}, {"time", format_time(node.time)}, {"disabled", node.is_disabled}});
    }
  }
  print_json(coverage.added_to({{"devices", list}}));
  return coverage.complain();
}

}  // namespace

std::vector<model::DeviceUse> device_uses() {
  try {
    return call("ListDevices").at("devices").get<std::vector<model::DeviceUse>>();
  } catch (const Declined& error) {
    if (error.name != "org.varlink.service.MethodNotFound") throw;
    return {};
  }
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
                       *use.ceiling, percentage(use));
  }
  if (!use.capacity)
    return fmt::format("{} has {} {} in use, and reports no size for that table", device, used, key_of(resource));
  return fmt::format("{} has {} of {} {} in use ({})", device, used, amount_text(resource, use.capacity),
                     key_of(resource), percentage(use));
}

std::string holder_text(Resource resource, const model::Holder& holder) {
  const std::string count = amount_text(resource, holder.count);
  const auto& who = holder.identity;
  if (!who) return count + " by another user";
  return fmt::format("{} by {}{} of user {}, most of it in {}[{}]{}", count,
                     who->job.empty() ? "" : "job " + who->job + " in ", who->cgroup, user_name(who->uid), who->command,
                     who->pid, who->metered ? "" : ", which has no shim");
}

std::string kernel_text(Resource resource, const model::TableUse& use) {
  std::vector<std::string> clients;
  clients.reserve(use.kernel_clients.size());
  for (const auto& [module, count] : use.kernel_clients) clients.push_back(fmt::format("{} {}", module, count));
  return fmt::format("{} by the kernel ({})", amount_text(resource, use.kernel), join(clients, ", "));
}

int devices(const Arguments& arguments) {
  if (arguments.is_fleet()) return devices_of_many_nodes(arguments);
  Json reply = call("ListDevices");
  auto uses = reply.at("devices").get<std::vector<model::DeviceUse>>();
  if (arguments.device &&
      std::erase_if(uses, [&](const auto& each) { return !glob_matches(*arguments.device, each.name); }) != 0) {
    if (uses.empty()) throw Failure("no device matches " + *arguments.device);
    reply["devices"] = uses;
  }
  if (arguments.json) {
    print_json(reply);
  } else {
    uses.empty() ? print_line("There is no RDMA device.") : print_devices(uses);
  }
  return 0;
}

}  // namespace rdmacg::cli
