#include "daemon/meters/kernel/templates.h"

#include <algorithm>
#include <cstring>

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {
namespace {

using Rules = std::vector<const policy::Rule*>;
using Column = std::vector<bpf::Limits>;  // by outcome

// A value, and the rule that gives it.
struct Loosest {
  __s64 value;
  const policy::Rule* rule = nullptr;

  void consider(__s64 other, const policy::Rule* its_rule, bool replaces) {
    if (replaces || other > value) *this = {other, its_rule};
  }
};

// The most that a cgroup could get, whatever its labels, its request and, without `device`, its device.
bpf::Limits loosest_limits(const Rules& rules, const Device* device, Count cpus, Origins& origins) {
  using Kind = model::LimitOrigin::Kind;
  const policy::Sizes sizes{
      [cpus] { return cpus; },
      [&](Resource resource) { return device == nullptr ? std::nullopt : device->table_size(resource); }, kMaxCount};
  Rules possible = rules;
  std::erase_if(possible, [&](const policy::Rule* rule) {
    return device != nullptr && !glob_matches(rule->device, device->name);
  });
  const auto is_certain = [&](const policy::Rule& rule) {
    return rule.match.empty() && (device != nullptr || rule.device == "*");
  };
  const auto number_of = [&](const Loosest& limit, Kind kind) {
    return limit.rule == nullptr ? __u16{0} : origins.number_of({kind, limit.rule->source, limit.rule->cgroup});
  };

  bpf::Limits limits{};
  Loosest streak{bpf::kNoLimit};
  for (const policy::Rule* rule : possible) {
    if (rule->may_use_reserve && (*rule->may_use_reserve || is_certain(*rule)))
      limits.may_use_reserve = *rule->may_use_reserve ? 1 : 0;
    if (!rule->terminate_after || rule->mode != policy::Mode::enforce) continue;
    const Count refusals = *rule->terminate_after;
    streak.consider(refusals == 0 ? bpf::kNoLimit : kernel_limit(refusals), rule, is_certain(*rule));
  }
  limits.terminate_after = kernel_streak(limit_from(streak.value));
  for (const Resource resource : kResources) {
    const auto loosest = [&](policy::LimitSet policy::Rule::*set, policy::Mode mode, Loosest most) {
      for (const policy::Rule* rule : possible) {
        const std::optional<policy::Limit>& limit = (rule->*set)[resource];
        if (!limit || rule->mode != mode) continue;
        const bool replaces = is_certain(*rule) && limit->kind != policy::Limit::Kind::per_gpu;
        most.consider(kernel_limit(policy::evaluate(*limit, resource, sizes)), rule, replaces);
      }
      return most;
    };
    const auto limit_in = [&](policy::Mode mode) {
      Loosest most = loosest(&policy::Rule::limits, mode, {bpf::kNoLimit});
      const Loosest requested = loosest(&policy::Rule::may_request, mode, {0});
      most.consider(requested.value, requested.rule, false);
      return most;
    };
    const Loosest enforced = limit_in(policy::Mode::enforce);
    const Loosest backstop = loosest(&policy::Rule::backstop, policy::Mode::enforce, {bpf::kNoLimit});
    const Loosest observed = limit_in(policy::Mode::observe);
    const std::size_t key = index_of(resource);
    limits.enforced[key] = std::min(enforced.value, backstop.value);
    limits.origins[key][0] =
        backstop.value < enforced.value ? number_of(backstop, Kind::backstop) : number_of(enforced, Kind::rule);
    limits.observed[key] = observed.value;
    limits.origins[key][1] = number_of(observed, Kind::rule);
  }
  return limits;
}

// Its outcomes are values of bpf::Preset. It does not depend on the policy, so a workload is known for one even where
// that does not fit.
policy::Automaton preset_machine(bool of_containers) {
  std::vector<std::string_view> names;
  for (const policy::Preset& preset : policy::presets()) {
    const bool is_covered = preset.is_for_rules_only || preset.name == "@pod";
    if (!is_covered && (preset.name == "@container") == of_containers) names.push_back(preset.name);
  }
  policy::Automaton automaton =
      policy::make_automaton(names, {bpf::kMaxPresetStates, bpf::kMaxPresetTransitions}).value();
  for (std::uint16_t& outcome : automaton.outcome_of) {
    if (outcome == 0) continue;
    outcome = names[automaton.outcomes[outcome].front()] == "@user" ? bpf::kUserPreset : bpf::kWholePreset;
  }
  return automaton;
}

void write_presets(const policy::Automaton& automaton, bpf::Presets& into) {
  into.symbols = automaton.symbols;
  std::ranges::copy(automaton.symbol_of, &into.symbol_of[0]);
  std::ranges::copy(automaton.next, &into.next[0]);
  std::ranges::transform(automaton.outcome_of, &into.preset_of[0], [](auto each) { return static_cast<__u8>(each); });
}

bool are_same(const Column& a, const Column& b) { return std::memcmp(a.data(), b.data(), a.size() * sizeof a[0]) == 0; }

}  // namespace

Result<> write_templates(const Rulebook& rulebook, const std::vector<const Device*>& devices, Count cpus,
                         Origins& origins, bpf::Rules& into) {
  static const std::array kPresets{preset_machine(false), preset_machine(true)};
  for (std::size_t each = 0; each < kPresets.size(); ++each) write_presets(kPresets.at(each), into.presets[each]);
  // Until all is known to fit, every path leads to state 0 and no limit.
  into.devices[0] = into.symbols = into.columns = into.outcome_of[policy::Automaton::kRoot] = into.next[0] = 0;
  std::ranges::fill(into.symbol_of, 0);
  into.templates[0] = origins.kernel_limits({});
  const std::optional<policy::Automaton>& automaton = rulebook.automaton();
  if (!automaton) return failure("the policy's cgroup patterns have too many wildcards, or are too many");

  std::vector<Rules> outcomes;
  for (const std::vector<std::size_t>& numbers : automaton->outcomes) {
    Rules& rules = outcomes.emplace_back();
    for (const std::size_t number : numbers) rules.push_back(rulebook.rules()[number].rule);
  }
  std::vector<Column> columns(1);
  for (const Rules& rules : outcomes) columns[0].push_back(loosest_limits(rules, nullptr, cpus, origins));
  const std::size_t listed = std::min<std::size_t>(devices.size(), bpf::kMaxDevices - 1);
  for (std::size_t index = 0; index < listed && columns.size() * outcomes.size() <= bpf::kMaxTemplates; ++index) {
    Column column;
    for (const Rules& rules : outcomes) column.push_back(loosest_limits(rules, devices[index], cpus, origins));
    const auto same = std::ranges::find_if(columns, [&](const Column& each) { return are_same(each, column); });
    into.column_of[index] = static_cast<__u16>(same - columns.begin());
    if (same == columns.end()) columns.push_back(std::move(column));
  }
  if (columns.size() * outcomes.size() > bpf::kMaxTemplates) {
    return failure("the policy comes to over {} different sets of limits", static_cast<int>(bpf::kMaxTemplates));
  }

  for (std::size_t index = 0; index < listed; ++index) into.devices[index] = kernel_device(devices[index]->identity);
  into.devices[listed] = 0;
  into.symbols = static_cast<__u32>(automaton->symbols);
  into.columns = static_cast<__u32>(columns.size());
  std::ranges::copy(automaton->symbol_of, &into.symbol_of[0]);
  std::ranges::copy(automaton->outcome_of, &into.outcome_of[0]);
  std::ranges::copy(automaton->next, &into.next[0]);
  for (std::size_t index = 0; index < outcomes.size() * columns.size(); ++index) {
    into.templates[index] = columns[index % columns.size()][index / columns.size()];
  }
  return {};
}

}  // namespace rdmacg::daemon
