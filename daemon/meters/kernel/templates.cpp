#include "daemon/meters/kernel/templates.h"

#include <algorithm>
#include <cstring>

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {
namespace {

using Rules = std::vector<const policy::Rule*>;
using Column = std::vector<bpf::Limits>;  // by outcome

bpf::Limits limits_on(const Rules& rules, const Device& device, Count cpus) {
  const policy::Settings settings = policy::resolve(
      rules, device.name, {[cpus] { return cpus; }, [&](Resource resource) { return device.table_size(resource); }});
  bpf::Limits limits{};
  for (const Resource key : kResources) {
    limits.enforced[index_of(key)] = kernel_limit(tighter(settings.enforced[key].value, settings.backstop[key].value));
    limits.observed[index_of(key)] = kernel_limit(settings.observed[key].value);
  }
  return limits;
}

// The most that a device of any name could get. Its tables are unknown, so a share is no limit.
bpf::Limits loosest_limits(const Rules& rules, Count cpus) {
  const policy::Sizes sizes{[cpus] { return cpus; }, [](Resource /*resource*/) { return std::optional<Count>(); }};
  bpf::Limits limits = kernel_limits({});
  for (const Resource key : kResources) {
    const auto loosest = [&](policy::LimitSet policy::Rule::*set, policy::Mode mode) {
      __s64 most = bpf::kNoLimit;
      for (const policy::Rule* rule : rules) {
        const std::optional<policy::Limit>& limit = (rule->*set)[key];
        if (!limit || rule->mode != mode) continue;
        most = std::max(kernel_limit(policy::evaluate(*limit, key, sizes)), rule->device == "*" ? 0 : most);
      }
      return most;
    };
    limits.enforced[index_of(key)] = std::min(loosest(&policy::Rule::limits, policy::Mode::enforce),
                                              loosest(&policy::Rule::backstop, policy::Mode::enforce));
    limits.observed[index_of(key)] = loosest(&policy::Rule::limits, policy::Mode::observe);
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
  for (const Rules& rules : outcomes) columns[0].push_back(loosest_limits(rules, cpus));
  const std::size_t listed = std::min<std::size_t>(devices.size(), bpf::kMaxDevices - 1);
  for (std::size_t index = 0; index < listed && columns.size() * outcomes.size() <= bpf::kMaxTemplates; ++index) {
    Column column;
    for (const Rules& rules : outcomes) column.push_back(limits_on(rules, *devices[index], cpus));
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
