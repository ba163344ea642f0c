#include "daemon/control/describe.h"

#include "base/text.h"
#include "daemon/groups/tree_walk.h"

namespace rdmacg::daemon {
namespace {

std::set<std::string> labels_needed_by(const policy::Rule& rule) {
  std::set<std::string> keys;
  for (const auto& [key, globs] : rule.match) keys.insert(key);
  if (rule.counts_gpus()) keys.insert("gpus");
  return keys;
}

// The cgroups that a rule applies to now.
struct Matches {
  Count count = 0;
  Count misfits = 0;  // that it names, and whose labels do not fit
  std::string doubt;  // of the first that lacks a label

  void add(const policy::Rule& rule, const Group& group) {
    ++count;
    if (!doubt.empty() || !rule.needs_job_facts()) return;
    const model::JobName job = group.job_name();
    for (const std::string& key : labels_needed_by(rule)) {
      if (!policy::is_unknown(key, group.labels(), job)) continue;
      doubt = fmt::format("the label \"{}\" of {} is unknown, so it gets the loosest limit that any value could give",
                          key, job.empty() ? group.path : job.title());
    }
  }
};

// Why the rule does less than it says. A device that has not answered is a trouble of its own.
std::optional<model::RuleProblem> problem_of(const policy::Rule& rule, const Matches& matches, const GroupTree& tree,
                                             const DeviceList& devices) {
  using Kind = model::RuleProblem::Kind;
  if (!matches.doubt.empty()) return {{Kind::label, matches.doubt}};
  for (const std::string& key : labels_needed_by(rule)) {
    // On an idle node there has been nothing to label.
    if (matches.misfits + matches.count != 0 && !tree.has_seen_label(key))
      return {{Kind::label, fmt::format("nothing has set the label \"{}\" since rdmacgd started", key)}};
  }
  bool has_device = false;
  for (const Device* device : devices.listed()) {
    if (!glob_matches(rule.device, device->name)) continue;
    has_device = true;
    if (!device->tables) continue;
    if (auto problem = policy::share_problem(rule.limits, device->name, device->table_sizes()))
      return {{Kind::share, *problem}};
  }
  if (has_device || rule.device == "*") return std::nullopt;
  return {{Kind::device, fmt::format("no device matches {}", rule.device)}};
}

}  // namespace

Json metering_of(const Meter& meter, const GroupTree& tree) {
  Json members = meter.traits();
  members["disabled"] = tree.is_disabled();
  return members;
}

void describe(model::Description description, const GroupTree& tree, const DeviceList& devices, const Call& call) {
  const std::shared_ptr<const Rulebook> rulebook = tree.rulebook();
  description.policy_fingerprint = rulebook->fingerprint();
  description.mode = policy::name_of(rulebook->policy().mode());
  description.on_daemon_loss = policy::name_of(rulebook->policy().on_daemon_loss());
  description.is_disabled = tree.is_disabled();
  description.cpus = tree.found_node_size().cpus();
  description.gpus = tree.found_node_size().gpus();
  if (!call.peer.is_admin()) return call.reply(description);

  Json rest = description;
  rest.erase("rules");
  rest["jobs"] = 0;
  call.in_steps([&tree, &devices, rulebook, rest, walk = TreeWalk(tree, tree.root()), list = ListReply(call, "rules"),
                 matches = std::map<const policy::Rule*, Matches>()]() mutable {
    if (const Group* group = walk.next()) {
      if (!group->gone && group->job_group() == group) rest["jobs"] = rest["jobs"].get<Count>() + 1;
      const GroupRules rules = tree.rules_of(*group);
      for (const policy::Rule* rule : rules.all()) {
        if (!group->gone && !rule->is_request) matches[rule].add(*rule, *group);
      }
      for (const policy::Rule* rule : rules.misfits()) ++matches[rule].misfits;
      return true;
    }
    if (list.size() == rulebook->rules().size()) {
      list.end(rest);
      return false;
    }
    const policy::Rule& rule = *rulebook->rules()[list.size()].rule;
    list.add(model::RuleReport{rule.source, rule.cgroup, rule.device, rule.mode == policy::Mode::observe,
                               matches[&rule].count, problem_of(rule, matches[&rule], tree, devices), rule.match});
    return true;
  });
}

}  // namespace rdmacg::daemon
