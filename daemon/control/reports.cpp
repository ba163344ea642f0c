// The methods that report on what is live.
#include "base/text.h"
#include "base/version.h"
#include "daemon/control/methods.h"
#include "daemon/history/records.h"

namespace rdmacg::daemon {
namespace {

// A result whose first member is a list, sent entry by entry: whole, it would be the daemon's largest allocation.
class ListReply {
 public:
  ListReply(const Call& call, std::string_view name) : call_(call) {
    call_.write_result(fmt::format("{{\"{}\":[", name));
  }

  void add(const Json& entry) {
    call_.write_result(std::exchange(separator_, ","));
    call_.write_result(to_text(entry));
  }

  void end(const Json& other_members = Json::object()) const {
    call_.write_result(other_members.empty() ? "]}" : "]," + to_text(other_members).substr(1));
    call_.end_reply();
  }

 private:
  const Call& call_;
  std::string_view separator_;
};

class StatusWriter {
 public:
  StatusWriter(Node& node, const Peer& peer, ListReply& list)
      : node_(node), viewer_(node, peer), devices_(node.devices.names()), list_(list) {}

  void write(Group& top, bool always) {
    Inherited inherited;
    std::vector<Group*> above;
    for (Group* group = top.parent; group != nullptr; group = group->parent) above.insert(above.begin(), group);
    for (Group* group : above) inherit(*group, inherited);
    shown_.clear();
    choose(top, inherited, always);
    emit(top, inherited);
  }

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

  // A group is listed with every device that one below it is, so this comes before any is written.
  void choose(Group& group, Inherited inherited, bool always) {
    if (group.gone || !viewer_.sees(group) || (group.is_run && group.contexts == 0 && !always)) return;
    bool listed = always || !group.started.empty();
    std::set<std::string> shown;
    for (const auto& [device, limits] : inherit(group, inherited)) {
      const bool has_limit = limits != ledger::Limits{};
      listed |= has_limit;
      if (has_limit || group.budgets.contains(device) || inherited[device] != EffectiveLimits{}) shown.insert(device);
    }
    for (const auto& [name, child] : group.by_name) {
      choose(*child, inherited, false);
      if (const auto below = shown_.find(child); below != shown_.end()) {
        listed = true;
        shown.insert(below->second->begin(), below->second->end());
      }
    }
    if (listed) shown_[&group] = &*device_sets_.insert(std::move(shown)).first;
  }

  void emit(Group& group, Inherited inherited) {
    const auto shown = shown_.find(&group);
    if (shown == shown_.end()) return;
    Json entry{{"path", group.path},
               {"uid", viewer_.owns(group) ? or_null(group.owner()) : Json()},
               {"started", or_null(group.started)},
               {"devices", Json::object()}};
    entry.update(job_fields(group));
    entry.update(rule_fields(group, node_.rulebook));
    for (const auto& [device, limits] : inherit(group, inherited)) {
      if (!shown->second->contains(device)) continue;
      const auto budget = group.budgets.find(device);
      entry["devices"][device] =
          usage_json(budget != group.budgets.end() ? &budget->second : nullptr, limits, inherited[device]);
    }
    list_.add(entry);
    for (const auto& [name, child] : group.by_name) emit(*child, inherited);
  }

  Node& node_;
  Viewer viewer_;
  std::set<std::string> devices_;
  ListReply& list_;
  std::set<std::set<std::string>> device_sets_;  // most groups have the same one
  std::unordered_map<const Group*, const std::set<std::string>*> shown_;
};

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
  const auto run = parameter<std::string>(call, "run");
  ListReply list(call, "cgroups");
  StatusWriter writer(node, call.peer, list);
  if (run) {
    node.tree.root().for_each([&](Group& group) {
      if (group.is_run && group.name == policy::run_group_name(*run)) writer.write(group, true);
    });
  } else {
    writer.write(target != nullptr ? *target : node.tree.root(), target != nullptr);
  }
  list.end({{"devices", device_tables(node.devices)}});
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
  ListReply list(call, "processes");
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
    list.add(entry);
  }
  list.end();
}

void describe(Node& node, const Call& call) {
  std::map<const policy::Rule*, std::size_t> matches;
  node.tree.root().for_each([&](const Group& group) {
    for (const policy::Rule* rule : node.rulebook.rules_of(group)) matches[rule] += group.gone ? 0 : 1;
  });
  ListReply rules(call, "rules");
  Json problems = Json::array();
  if (call.peer.is_admin()) {
    for (const policy::Rule* each : node.rulebook.rules()) {
      const policy::Rule& rule = *each;
      rules.add({{"source", rule.source},
                 {"cgroup", rule.cgroup},
                 {"device", rule.device},
                 {"mode", policy::name_of(rule.mode)},
                 {"matches", matches[&rule]},
                 {"problem", or_null(rule_problem(rule, node.devices))}});
    }
  }
  for (const model::Trouble& trouble : node.history.troubles()) problems.push_back(trouble.message);
  if (!node.state.problem().empty()) problems.push_back(from_bytes(node.state.problem()));
  const policy::Policy& policy = node.rulebook.policy();
  rules.end({{"version", kVersion},
             {"pid", getpid()},
             {"policy", from_bytes(node.options.policy_path)},
             {"mode", policy::name_of(policy.mode())},
             {"on_daemon_loss", policy::name_of(policy.on_daemon_loss())},
             {"hierarchy", node.hierarchy.name()},
             {"contexts", node.accounts.all().size()},
             {"shim_requests", node.shim_requests},
             {"problems", std::move(problems)}});
}

}  // namespace rdmacg::daemon
