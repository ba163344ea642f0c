// A limit as people write it, and the number that it comes to for one cgroup and device.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "protocol/resource.h"

namespace rdmacg::policy {

struct Limit {
  enum class Kind { count, max, per_cpu, per_gpu, share };

  Kind kind = Kind::count;
  Count value = 0;  // a share is in millionths of the table
  Count least = 0;  // that one for each CPU or GPU comes to

  [[nodiscard]] bool scales() const { return kind == Kind::per_cpu || kind == Kind::per_gpu; }

  bool operator==(const Limit&) const = default;
};

// Empty where a rule says nothing, which is not the same as "max".
using LimitSet = PerResource<std::optional<Limit>>;

bool has_limit(const LimitSet& limits, const auto& is_wanted_kind) {
  return std::ranges::any_of(limits.values, [&](const auto& limit) { return limit && is_wanted_kind(limit->kind); });
}

// Whether any is other than "max".
inline bool limits_something(const LimitSet& limits) {
  return has_limit(limits, [](Limit::Kind kind) { return kind != Limit::Kind::max; });
}

// As the number of GPUs, where that could be any.
inline constexpr Count kUnknownGpus = kMaxCount;

// What limits multiply. The functions are called only if a limit needs them.
struct Sizes {
  std::function<Count()> cpus;
  std::function<std::optional<Count>(Resource)> table;  // empty if the device reports no real size
  Count gpus = 0;
};

std::vector<std::string> resource_keys();
Result<Resource> parse_resource(std::string_view key);

// How a message about an unknown resource ends; see `suggestion`.
std::string resource_suggestion(std::string_view key);

// "4096", "1e3", and for mr_mem "64G" or "1.5 GiB".
Result<Count> parse_count(Resource resource, std::string_view text);

// A count, "max", "25%", "32/cpu" or "2048/gpu".
Result<Limit> parse_limit(Resource resource, std::string_view text);

// Each is KEY=VALUE.
Result<LimitSet> parse_assignments(const std::vector<std::string>& assignments);

// A job's request: assignments with commas between them.
Result<LimitSet> parse_request(std::string_view text);

// What parse_limit reads back. It leaves out `least`, which only a policy file can give.
std::string to_string(Resource resource, const Limit& limit);
std::vector<std::string> to_assignments(const LimitSet& limits);

// An amount for people: bytes get a unit.
std::string format_amount(Resource resource, Count amount);

// A limit for each GPU would come to 0 for a job that has none. Without a least value, it leaves such a job alone.
inline bool says_nothing(const Limit& limit, const Sizes& sizes) {
  return limit.kind == Limit::Kind::per_gpu && sizes.gpus == 0 && limit.least == 0;
}

// Empty for no limit.
std::optional<Count> evaluate(const Limit& limit, Resource resource, const Sizes& sizes);

// Why a share among `limits` limits nothing on this device, if one does. `tables` are the device's real sizes.
std::optional<std::string> share_problem(const LimitSet& limits, std::string_view device,
                                         const PerResource<std::optional<Count>>& tables);

}  // namespace rdmacg::policy
