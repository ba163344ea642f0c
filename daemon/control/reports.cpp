// The methods that report on what is live.
#include "base/text.h"
#include "base/version.h"
#include "daemon/control/methods.h"
#include "daemon/history/records.h"

namespace rdmacg::daemon {
namespace {

// Writes text as it goes: a tree of JSON values for a thousand cgroups would double the daemon's size.
class StatusWriter {
 public:
  StatusWriter(Node& node, const Call& call) : node_(node), viewer_(node, call.peer), devices_(node.devices.names()) {}

  void write(Group& top, bool always) {
    Inherited inherited;
    std::vector<Group*> above;
    for (Group* group = top.parent; group != nullptr; group = group->parent) above.insert(above.begin(), group);
    for (Group* group : above) inherit(*group, inherited);
    visit(top, inherited, always);
  }

  [[nodiscard]] std::vector<std::string> take_entries() { return std::move(entries_); }

 private:
  using Inherited = std::map<std::string, EffectiveLimits>;

  // Returns the group's own limits on each device.
  std::map<std::string, ledger::Limits> inherit(Group& group, Inherited& inherited) {
    std::map<std::string, ledger::Limits> own;
    for (const auto& [device, budget] : group.budgets) own[device] = budget.limits();
    for (const std::string& device : devices_) {
      if (!own.contains(device)) own[device] = node_.rulebook.limits(group, device);
    }
    for (const auto& [device, limits] : own) {
      for (const Resource resource : kResources) {
        std::optional<Count>& least = inherited[device][resource];
        if (const auto limit = limits.enforced[resource]) least = std::min(*limit, least.value_or(*limit));
      }
    }
    return own;
  }

  // Returns the devices that it is listed with, or nothing if it is not listed.
  std::optional<std::set<std::string>> visit(Group& group, Inherited inherited, bool always) {
    if (group.gone || !viewer_.sees(group) || (group.is_run && group.contexts == 0 && !always)) return std::nullopt;
    const auto own = inherit(group, inherited);
    const std::size_t place = entries_.size();
    entries_.emplace_back();

    bool listed = always || !group.started.empty();
    std::set<std::string> shown;
    for (const auto& [name, child] : group.by_name) {
      if (auto below = visit(*child, inherited, false)) {
        listed = true;
        shown.merge(*below);
      }
    }
    for (const auto& [device, limits] : own) listed |= limits != ledger::Limits{};
    if (!listed) return std::nullopt;

    Json entry{{"path", group.path},
               {"uid", or_null(group.owner())},
               {"started", or_null(group.started)},
               {"devices", Json::object()}};
    entry.update(job_fields(group));
    entry.update(rule_fields(group, node_.rulebook));
    if (!viewer_.owns(group)) entry["uid"] = nullptr;
    for (const auto& [device, limits] : own) {
      const auto budget = group.budgets.find(device);
      const bool has_budget = budget != group.budgets.end();
      if (has_budget || limits != ledger::Limits{} || inherited[device] != EffectiveLimits{}) shown.insert(device);
      if (shown.contains(device))
        entry["devices"][device] = usage_json(has_budget ? &budget->second : nullptr, limits, inherited[device]);
    }
    entries_[place] = to_text(entry);
    entries_[place].shrink_to_fit();
    return shown;
  }

  Node& node_;
  Viewer viewer_;
  std::set<std::string> devices_;
  std::vector<std::string> entries_;
};

// The pieces of a JSON list of the entries that are not empty.
std::vector<std::string> as_list(const std::string& before, std::vector<std::string> entries,
                                 const std::string& after) {
  std::vector<std::string> pieces{before + "["};
  for (std::string& entry : entries) {
    if (entry.empty()) continue;
    if (pieces.size() > 1) pieces.emplace_back(",");
    pieces.push_back(std::move(entry));
  }
  pieces.push_back("]" + after);
  return pieces;
}

Json device_tables(host::Devices& devices) {
  Json list = Json::array();
  for (const std::string& name : devices.names()) {
    Json tables = Json::object();
    for (const Resource resource : kResources) {
      if (info_of(resource).has_table) tables[key_of(resource)] = or_null(devices.table_size(name, resource));
    }
    list.push_back({{"name", name}, {"tables", std::move(tables)}});
  }
  return list;
}

// Why the rule does less than it says.
std::string rule_problem(const policy::Rule& rule, host::Devices& devices) {
  bool has_device = false;
  for (const std::string& device : devices.names()) {
    if (!glob_matches(rule.device, device)) continue;
    has_device = true;
    for (const Resource resource : kResources) {
      const auto& limit = rule.limits[resource];
      if (limit && limit->kind == policy::Limit::Kind::share && !devices.table_size(device, resource)) {
        return fmt::format("{} reports no real size for its {} table, so a share of it limits nothing", device,
                           key_of(resource));
      }
    }
  }
  return has_device || rule.device == "*" ? "" : fmt::format("no device matches {}", rule.device);
}

}  // namespace

void status(Node& node, const Call& call) {
  Group* target = target_group(node, call);
  node.tree.sample();
  StatusWriter writer(node, call);
  if (const auto run = parameter<std::string>(call, "run")) {
    node.tree.root().for_each([&](Group& group) {
      if (group.is_run && group.name == policy::run_group_name(*run)) writer.write(group, true);
    });
  } else {
    writer.write(target != nullptr ? *target : node.tree.root(), target != nullptr);
  }
  call.reply_in_pieces(
      as_list(R"({"cgroups":)", writer.take_entries(), R"(,"devices":)" + to_text(device_tables(node.devices)) + "}"));
}

void list_processes(Node& node, const Call& call) {
  const Group* target = target_group(node, call);
  std::map<std::pair<pid_t, std::uint64_t>, std::vector<const Account*>> by_process;
  for (const auto& [id, account] : node.accounts.all()) {
    if ((call.peer.is_admin() || account.opener.uid == call.peer.uid) &&
        (target == nullptr || account.group.is_within(*target))) {
      by_process[{account.pid(), account.group.id}].push_back(&account);
    }
  }
  std::vector<std::string> entries;
  for (const auto& [key, accounts] : by_process) {
    const Account& first = *accounts.front();
    Json entry{
        {"pid", key.first}, {"uid", first.opener.uid}, {"command", first.opener.command}, {"cgroup", first.group.path}};
    entry.update(job_fields(first.group));
    for (const Account* account : accounts) {
      for (const Resource resource : kResources) {
        Json& sum = entry["devices"][account->opener.device][key_of(resource)];
        sum = account->held(resource) + (sum.is_null() ? 0 : sum.get<Count>());
      }
    }
    entries.push_back(to_text(entry));
  }
  call.reply_in_pieces(as_list(R"({"processes":)", std::move(entries), "}"));
}

void describe(Node& node, const Call& call) {
  std::map<const policy::Rule*, std::size_t> matches;
  node.tree.root().for_each([&](const Group& group) {
    for (const policy::Rule* rule : node.rulebook.rules_of(group)) matches[rule] += group.gone ? 0 : 1;
  });
  Json rules = Json::array();
  Json problems = Json::array();
  if (call.peer.is_admin()) {
    for (const policy::Rule& rule : node.rulebook.rules()) {
      rules.push_back({{"source", rule.source},
                       {"cgroup", rule.cgroup},
                       {"device", rule.device},
                       {"mode", policy::name_of(rule.mode)},
                       {"matches", matches[&rule]},
                       {"problem", or_null(rule_problem(rule, node.devices))}});
    }
  }
  for (const std::string& problem : {node.archive.problem(), node.state.problem()}) {
    if (!problem.empty()) problems.push_back(from_bytes(problem));
  }
  const policy::Policy& policy = node.rulebook.policy();
  call.reply({{"version", kVersion},
              {"pid", getpid()},
              {"policy", from_bytes(node.options.policy_path)},
              {"mode", policy::name_of(policy.mode())},
              {"on_daemon_loss", policy::name_of(policy.on_daemon_loss())},
              {"hierarchy", node.hierarchy.name()},
              {"contexts", node.accounts.all().size()},
              {"shim_requests", node.shim_requests},
              {"rules", std::move(rules)},
              {"problems", std::move(problems)}});
}

}  // namespace rdmacg::daemon
