#include "daemon/meters/kernel/origins.h"

#include <atomic>

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {

Origins::Origins(std::span<bpf::Origin> table, __u64& last) : table_(table), last_(last) {
  for (const bpf::Origin& each : table_) {
    if (each.number != 0) numbers_[&each.text[0]] = each.number;
  }
}

// The text has a digit for the kind, the length of the source, a space, the source and the pattern.
__u16 Origins::number_of(const model::LimitOrigin& origin) {
  const std::string text =
      fmt::format("{}{} {}{}", static_cast<int>(origin.kind), origin.source.size(), origin.source, origin.pattern);
  if (const auto known = numbers_.find(text); known != numbers_.end()) return known->second;
  if (text.size() >= sizeof(bpf::Origin::text)) return 0;
  const auto number = static_cast<__u16>(last_++ % UINT16_MAX + 1);
  bpf::Origin& entry = table_[number % table_.size()];
  numbers_.erase(&entry.text[0]);
  entry = {};
  text.copy(&entry.text[0], text.size());
  std::atomic_ref(entry.number) = number;
  return numbers_[text] = number;
}

std::optional<model::LimitOrigin> Origins::find(std::uint32_t number) const {
  const bpf::Origin& entry = table_[number % table_.size()];
  if (number == 0 || entry.number != number) return std::nullopt;
  const std::string text = &entry.text[0];
  const std::size_t source = text.find(' ') + 1;
  const std::size_t length = std::stoul(text.substr(1));
  return model::LimitOrigin{static_cast<model::LimitOrigin::Kind>(text[0] - '0'), text.substr(source, length),
                            text.substr(source + length)};
}

bpf::Limits Origins::kernel_limits(const ResolvedLimits& resolved) {
  bpf::Limits limits{.may_use_reserve = resolved.may_use_reserve != nullptr ? 1U : 0U,
                     .terminate_after = kernel_streak(resolved.terminate_after)};
  for (const Resource resource : kResources) {
    const std::size_t key = index_of(resource);
    limits.enforced[key] = kernel_limit(value_of(resolved.enforced[resource]));
    limits.observed[key] = kernel_limit(value_of(resolved.observed[resource]));
    if (const auto& enforced = resolved.enforced[resource]) limits.origins[key][0] = number_of(*enforced->origin);
    if (const auto& observed = resolved.observed[resource]) limits.origins[key][1] = number_of(*observed->origin);
  }
  return limits;
}

}  // namespace rdmacg::daemon
