#include "policy/guarantee.h"

#include <cmath>

namespace rdmacg::policy {

std::optional<Split> split_of(const DeviceRule& rule, Resource resource, std::optional<Count> capacity,
                              Count outside_use) {
  if (!capacity || !rule.guarantee[resource]) return std::nullopt;
  const auto amount_of = [&](const std::optional<Limit>& limit, Count whole) {
    return limit ? std::min(whole,
                            evaluate(*limit, resource, {{}, [&](Resource /*table*/) { return whole; }}).value_or(0))
                 : 0;
  };
  Count usable = *capacity - amount_of(rule.reserve[resource], *capacity);
  usable -= std::min(usable, outside_use);
  const Count guaranteed = amount_of(rule.guarantee[resource], usable);
  return guaranteed == 0 ? std::nullopt : std::optional(Split{guaranteed, usable - guaranteed});
}

Count NodeSize::weight_of(double cpus, Count gpus) const {
  constexpr Count kThousandths = 1000;
  const auto of_cpus =
      static_cast<Count>(std::llround(std::clamp(cpus, 0.0, static_cast<double>(cpus_)) * kThousandths));
  return of_cpus * std::max<Count>(gpus_, 1) + std::min(gpus, gpus_) * cpus_ * kThousandths;
}

std::optional<double> cpus_of(const model::Labels& labels) {
  const std::string text = model::label_of(labels, "cpus");
  char* end = nullptr;
  const double cpus = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' || !is_digit(text.front()) ? std::nullopt : std::optional(cpus);
}

}  // namespace rdmacg::policy
