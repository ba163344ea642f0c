#include <set>

#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/layout.h"
#include "cli/common/output.h"
#include "cli/common/table.h"
#include "cli/live/measure.h"
#include "cli/records/sources.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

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
      std::vector<std::string> holders;
      for (const model::Holder& holder : device.holders[resource]) {
        if (holders.size() < kShownHolders)
          holders.push_back(fmt::format("{} {}", amount_text(resource, holder.count), short_name(holder)));
      }
      for (const auto& [module, count] : use.kernel_clients) {
        if (module != "ib_core") holders.push_back(fmt::format("{} [{}]", count, module));
      }
      table.add_tall({{device.name},
                      {key_of(resource)},
                      {amount_text(resource, use.used) + (use.is_lower_bound ? "+" : "")},
                      {amount_text(resource, use.kernel)},
                      {amount_text(resource, use.capacity)},
                      {percent_text(fullness(use))},
                      {amount_text(resource, use.reserve)},
                      holders});
      if (use.pool && (use.pool->used != 0 || resource == Resource::qp)) {
        const std::string shortfall = shortfall_text(device, resource);
        notes.insert(!shortfall.empty()
                         ? fmt::format("On {}, {}.", device.name, shortfall)
                         : fmt::format("{}. Another {} are kept for the parts of jobs.", pool_text(device, resource),
                                       amount_text(resource, use.pool->guaranteed)));
      }
      if (use.is_lower_bound)
        notes.insert("+ is a lower bound: processes without the shim may hold more. See rdmactl audit.");
      if (use.capacity_from == model::CapacityFrom::learned) {
        notes.insert(
            fmt::format("The capacity of {} on {} is where the firmware ran out. rdmactl devices --measure checks it.",
                        key_of(resource), device.name));
      }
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
void print_fullest(const std::vector<NodeState>& nodes, bool shows_all) {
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
            percent_text(fullness(use)), local_time(node.time).substr(5, 11),
            holders.empty() ? "-" : shortened(short_name(holders.front()), line_width() / 3)}});
    }
  }
  Table table(
      {{"NODE", name}, {"DEVICE"}, {"TABLE"}, {"USED", number}, {"FULL", number}, {"AS OF"}, {"LARGEST HOLDER"}});
  std::size_t shown = 0;
  for (auto row = rows.begin(); row != rows.end() && (shows_all || shown < kShownDevices); ++row, ++shown)
    table.add(row->second);
  rows.empty() ? print_line("No node has told of an RDMA device.") : table.print();
  if (shown < rows.size())
    print_line(fmt::format("These are the fullest {} of {} devices; --all shows them all.", shown, rows.size()));
  std::vector<std::string> disabled;
  for (const NodeState& node : nodes) {
    if (node.is_disabled) disabled.push_back(node.host);
  }
  if (!disabled.empty()) print_folded("", fmt::format("Limits are disabled on {}.", node_list(disabled)));
}

Json fleet_json(const std::vector<NodeState>& nodes) {
  Json list = Json::array();
  for (const NodeState& node : nodes) {
    for (const model::DeviceUse& device : node.devices) {
      list.emplace_back(device).update(
          {{"host", node.host}, {"time", format_time(node.time)}, {"disabled", node.is_disabled}});
    }
  }
  return {{"devices", list}};
}

void show_own_devices(const Filter& filter, bool as_json) {
  Json reply = call("ListDevices");
  const std::vector<model::DeviceUse> uses = device_uses(reply, filter);
  if (!as_json) return uses.empty() ? print_line("There is no RDMA device.") : print_devices(uses);
  reply["devices"] = uses;
  print_json(reply);
}

}  // namespace

int devices(CommandLine& line) {
  Filter filter;
  Sources sources;
  bool shows_all = false;
  bool measures = false;
  add_device(line, filter);
  add_sources(line, sources);
  add_wide(line);
  line.flag("-a,--all", shows_all, "Of many nodes, every device");
  line.flag("--measure", measures, "Find each table's real size on an idle node, and keep it");
  line.parse({"rdmactl devices --device 'mlx5_*'", "rdmactl devices -w 'node[1-500]'", "rdmactl devices --measure"});
  if (measures && sources.is_fleet()) throw UsageError("--measure is for this node; it prints a policy for the others");
  if (measures) return measure(filter, line.wants_json());
  if (!sources.is_fleet()) {
    show_own_devices(filter, line.wants_json());
    return 0;
  }
  std::vector<NodeState> nodes;
  const Coverage coverage = read_records(sources, {.filter = filter, .with_devices = true},
                                         {.node = [&](NodeState& node) { nodes.push_back(std::move(node)); }});
  line.wants_json() ? print_json(coverage.added_to(fleet_json(nodes))) : print_fullest(nodes, shows_all);
  return coverage.report_gaps();
}

}  // namespace rdmacg::cli
