#include "daemon/meters/kernel/templates.h"

#include <algorithm>
#include <cstring>

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {
namespace {

using Rules = std::vector<const policy::Rule*>;
using Column = std::vector<bpf::Limits>;  // by outcome

// The most that a cgroup could get, whatever its labels, its request and, without `device`, its device.
bpf::Limits loosest_limits(const Rules& rules, const Device* device, Count cpus) {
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

  bpf::Limits limits{};
  for (const policy::Rule* rule : possible) {
    if (rule->may_use_reserve && (*rule->may_use_reserve || is_certain(*rule)))
      limits.may_use_reserve = *rule->may_use_reserve;
  }
  for (const Resource key : kResources) {
    const auto loosest = [&](policy::LimitSet policy::Rule::*set, policy::Mode mode, __s64 most) {
      for (const policy::Rule* rule : possible) {
        const std::optional<policy::Limit>& limit = (rule->*set)[key];
        if (!limit || rule->mode != mode) continue;
        const bool replaces = is_certain(*rule) && limit->kind != policy::Limit::Kind::per_gpu;
        most = std::max(kernel_limit(policy::evaluate(*limit, key, sizes)), replaces ? 0 : most);
      }
      return most;
    };
    const auto limit_in = [&](policy::Mode mode) {
      return std::max(loosest(&policy::Rule::limits, mode, bpf::kNoLimit),
                      loosest(&policy::Rule::may_request, mode, 0));
    };
    limits.enforced[index_of(key)] = std::min(limit_in(policy::Mode::enforce),
                                              loosest(&policy::Rule::backstop, policy::Mode::enforce, bpf::kNoLimit));
    limits.observed[index_of(key)] = limit_in(policy::Mode::observe);
  }
  return limits;
}

bool are_same(const Column& a, const Column& b) { return std::memcmp(a.data(), b.data(), a.size() * sizeof a[0]) == 0; }

}  // namespace

Result<> write_templates(const Rulebook& rulebook, const std::vector<const Device*>& devices, Count cpus,
                         bpf::Rules& into) {
  // Until all is known to fit, every path leads to state 0 and no limit.
  into.symbols = into.columns = into.devices[0] = into.outcome_of[policy::Automaton::kRoot] = into.next[0] = 0;
  std::ranges::fill(into.symbol_of, 0);
  into.templates[0] = kernel_limits({});
  const std::optional<policy::Automaton>& automaton = rulebook.automaton();
  if (!automaton) return failure("the policy's cgroup patterns have too many wildcards, or are too many");

  std::vector<Rules> outcomes;
  for (const std::vector<std::size_t>& numbers : automaton->outcomes) {
    Rules& rules = outcomes.emplace_back();
    for (const std::size_t number : numbers) rules.push_back(rulebook.rules()[number].rule);
  }
  std::vector<Column> columns(1);
  for (const Rules& rules : outcomes) columns[0].push_back(loosest_limits(rules, nullptr, cpus));
  const std::size_t listed = std::min<std::size_t>(devices.size(), bpf::kMaxDevices - 1);
  for (std::size_t index = 0; index < listed && columns.size() * outcomes.size() <= bpf::kMaxTemplates; ++index) {
    Column column;
    for (const Rules& rules : outcomes) column.push_back(loosest_limits(rules, devices[index], cpus));
    const auto same = std::ranges::find_if(columns, [&](const Column& each) { return are_same(each, column); });
    into.column_of[index] = static_cast<__u16>(same - columns.begin());
    if (same == columns.end()) columns.push_back(std::move(column));
  }
  if (columns.size() * outcomes.size() > bpf::kMaxTemplates) {
    return failure("the policy comes to over {} different sets of limits", static_cast<int>(bpf::kMaxTemplates));
  }

  for (std::size_t index = 0; index < listed; ++index)
    into.devices[index] = kernel_number(devices[index]->identity.number);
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
