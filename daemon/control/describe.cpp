#include "daemon/control/describe.h"

#include "base/text.h"
#include "daemon/groups/tree_walk.h"

namespace rdmacg::daemon {
namespace {

// Why the rule does less than it says. A device that has not answered is a trouble of its own.
std::optional<std::string> problem_of(const policy::Rule& rule, const GroupTree& tree, const DeviceList& devices) {
  const auto is_per_gpu = [](auto kind) { return kind == policy::Limit::Kind::per_gpu; };
  model::Match needed = rule.match;
  if (policy::has_limit(rule.limits, is_per_gpu)) needed.try_emplace("gpus");
  for (const auto& [key, globs] : needed) {
    if (!tree.has_seen_label(key)) return fmt::format("nothing has set the label \"{}\" since rdmacgd started", key);
  }
  bool has_device = false;
  for (const Device* device : devices.listed()) {
    if (!glob_matches(rule.device, device->name)) continue;
    has_device = true;
    if (!device->tables) continue;
    if (auto problem = policy::share_problem(rule.limits, device->name, device->table_sizes())) return problem;
  }
  if (has_device || rule.device == "*") return std::nullopt;
  return fmt::format("no device matches {}", rule.device);
}

}  // namespace

void describe(model::Description description, const GroupTree& tree, const DeviceList& devices, const Call& call) {
  const std::shared_ptr<const Rulebook> rulebook = tree.rulebook();
  description.policy_fingerprint = rulebook->fingerprint();
  description.mode = policy::name_of(rulebook->policy().mode());
  description.on_daemon_loss = policy::name_of(rulebook->policy().on_daemon_loss());
  description.is_disabled = tree.is_disabled();
  if (!call.peer.is_admin()) return call.reply(description);

  Json rest = description;
  rest.erase("rules");
  call.in_steps([&tree, &devices, rulebook, rest, walk = TreeWalk(tree, tree.root()), list = ListReply(call, "rules"),
                 matches = std::map<const policy::Rule*, Count>()]() mutable {
    if (const Group* group = walk.next()) {
      const GroupRules rules = tree.rules_of(*group);
      for (const policy::Rule* rule : rules.all()) matches[rule] += group->gone ? 0 : 1;
      return true;
    }
    if (list.size() == rulebook->rules().size()) {
      list.end(rest);
      return false;
    }
    const policy::Rule& rule = *rulebook->rules()[list.size()].rule;
    list.add(model::RuleReport{rule.source, rule.cgroup, rule.device, rule.mode == policy::Mode::observe,
                               matches[&rule], problem_of(rule, tree, devices), rule.match});
    return true;
  });
}

}  // namespace rdmacg::daemon
