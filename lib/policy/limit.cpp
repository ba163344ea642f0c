#include "policy/limit.h"

#include <algorithm>

#include "base/text.h"

namespace rdmacg::policy {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr Count kWholeTable = 1'000'000;
constexpr std::string_view kUnits = "kmgt";
constexpr std::string_view kPerCpu = "/cpu";
constexpr std::string_view kPerGpu = "/gpu";

// A decimal number, kept exact: digits times ten to the exponent.
struct Decimal {
  Wide digits = 0;
  int exponent = 0;
  std::string_view rest;
};

std::string quoted(std::string_view text) {
  return fmt::format("\"{}{}\"", text.substr(0, 40), text.size() > 40 ? "..." : "");
}

Result<Decimal> parse_decimal(std::string_view whole) {
  if (whole.starts_with('-')) return failure("{} is negative; write \"max\" for no limit", quoted(whole));
  std::string_view text = whole.starts_with('+') ? whole.substr(1) : whole;
  if (text.empty() || !is_digit(text.front())) return failure("{} is not a number", quoted(whole));
  Decimal number;
  bool fraction = false;
  for (; !text.empty() && (is_digit(text.front()) || (text.front() == '.' && !fraction)); text.remove_prefix(1)) {
    if (text.front() == '.') {
      fraction = true;
    } else if (number.digits <= kMaxCount) {
      number.digits = number.digits * 10 + static_cast<unsigned>(text.front() - '0');
      number.exponent -= fraction ? 1 : 0;
    } else {
      number.exponent += fraction ? 0 : 1;
    }
  }
  if (text.size() > 1 && text.front() == 'e') {
    if (const auto power = parse_number<std::int16_t>(text.substr(text[1] == '+' ? 2 : 1))) {
      number.exponent += *power;
      text = {};
    }
  }
  number.rest = trimmed(text);
  if (number.rest.starts_with(',') || (!number.rest.empty() && is_digit(number.rest.front()))) {
    return failure("{} has a separator that could mean thousands or decimals; leave it out", quoted(whole));
  }
  return number;
}

struct Scaled {
  Wide value;  // rounded down; anything above kMaxCount stands for too large
  bool exact;
};

Scaled scale(const Decimal& number, Count factor) {
  Scaled result{number.digits * factor, true};
  for (int i = number.exponent; i > 0 && result.value <= kMaxCount && result.value != 0; --i) result.value *= 10;
  for (int i = number.exponent; i < 0 && result.value != 0; ++i) {
    result.exact &= result.value % 10 == 0;
    result.value /= 10;
  }
  return result;
}

std::optional<Count> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const std::size_t power = kUnits.find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "i" || unit == "ib"))
    return std::nullopt;
  return Count{1} << (10 * (power + 1));
}

Result<Limit> parse_share(Resource resource, std::string_view percent) {
  if (!info_of(resource).has_table) {
    return failure("a device has no table of {}, so its limit cannot be a share; give a number", key_of(resource));
  }
  const auto number = parse_decimal(percent);
  if (!number) return failure("{}", number.error());
  const Scaled share = scale(*number, kWholeTable / 100);
  if (!number->rest.empty() || share.value > kWholeTable) return failure("a share is a number from 0% to 100%");
  return Limit{Limit::Kind::share, static_cast<Count>(share.value)};
}

std::string exact_amount(Resource resource, Count amount) {
  std::size_t power = 0;
  while (resource == Resource::mr_mem && power < kUnits.size() && amount != 0 && amount % 1024 == 0) {
    amount /= 1024;
    ++power;
  }
  return power == 0 ? std::to_string(amount) : fmt::format("{}{}", amount, "KMGT"[power - 1]);
}

}  // namespace

std::vector<std::string> resource_keys() {
  std::vector<std::string> keys(kResourceCount);
  std::ranges::transform(kResources, keys.begin(), key_of);
  return keys;
}

Result<Resource> parse_resource(std::string_view key) {
  if (const auto resource = resource_named(lower_case(trimmed(key)))) return *resource;
  return failure("unknown resource {}{}", quoted(key), resource_suggestion(key));
}

std::string resource_suggestion(std::string_view key) {
  // What verbs, ulimit and everyday speech call our resources.
  constexpr std::array<std::pair<std::string_view, Resource>, 8> kOtherNames{{{"memory", Resource::mr_mem},
                                                                              {"memlock", Resource::mr_mem},
                                                                              {"mrsize", Resource::mr_mem},
                                                                              {"maxmrsize", Resource::mr_mem},
                                                                              {"ctx", Resource::hca_handle},
                                                                              {"context", Resource::hca_handle},
                                                                              {"contexts", Resource::hca_handle},
                                                                              {"ucontext", Resource::hca_handle}}};
  const std::string name = letters_and_digits(key);
  if (name == "mw" || name == "mws" || name == "maxmw") return "; memory windows count as \"fmr\"";
  for (const auto& [other, resource] : kOtherNames) {
    if (name == other) return did_you_mean(key_of(resource));
  }
  for (const Resource resource : kResources) {
    const std::string plural = letters_and_digits(info_of(resource).plural);
    if (name == plural || name + "s" == plural) return did_you_mean(key_of(resource));
  }
  return suggestion(key, resource_keys());
}

Result<Count> parse_count(Resource resource, std::string_view text) {
  const std::string lowered = lower_case(trimmed(text));
  const auto number = parse_decimal(lowered);
  if (!number) return failure("{}", number.error());
  if (resource != Resource::mr_mem && !number->rest.empty()) {
    return failure("{} is not a plain number; only mr_mem takes a unit", quoted(text));
  }
  const std::optional<Count> unit = unit_bytes(number->rest);
  if (!unit) return failure("{} has an unknown unit; use K, M, G or T (powers of 1024)", quoted(text));
  const Scaled count = scale(*number, *unit);
  if (count.value > kMaxCount) return failure("{} is too large; write \"max\" for no limit", quoted(text));
  if (!count.exact && *unit == 1) return failure("{} is not a whole number", quoted(text));
  // "20.000" is twenty to some and twenty thousand to others.
  if (*unit == 1 && count.value != 0 && lowered.size() > 4 && lowered.size() < 8 && lowered.ends_with(".000")) {
    return failure("{} has a separator that could mean thousands or decimals; leave it out", quoted(text));
  }
  return static_cast<Count>(count.value);
}

Result<Limit> parse_limit(Resource resource, std::string_view text) {
  const std::string lowered = lower_case(trimmed(text));
  const std::string_view value = lowered;
  if (value == "max") return Limit{Limit::Kind::max, 0};
  if (!value.empty() && value.front() >= 'a' && value.front() <= 'z') {
    return failure("{} is not a limit; give a number, or \"max\" for no limit", quoted(text));
  }
  if (value.ends_with('%')) return parse_share(resource, trimmed(value.substr(0, value.size() - 1)));
  using enum Limit::Kind;
  const Limit::Kind kind = value.ends_with(kPerCpu) ? per_cpu : value.ends_with(kPerGpu) ? per_gpu : count;
  if (kind == count && contains(value, "/") && is_digit(value.front()) && !is_digit(value.back())) {
    return failure("{} is not a limit; one for each CPU or GPU ends in /cpu or /gpu", quoted(text));
  }
  return parse_count(resource, kind == count ? text : value.substr(0, value.rfind('/'))).map([&](Count amount) {
    return Limit{kind, amount};
  });
}

Result<LimitSet> parse_assignments(const std::vector<std::string>& assignments) {
  LimitSet limits;
  for (const std::string_view assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string_view::npos) return failure("{} is not KEY=VALUE, such as qp=64", quoted(assignment));
    if (assignment.find('=', equals + 1) != std::string_view::npos)
      return failure("{} has more than one =; give each KEY=VALUE as an argument of its own", quoted(assignment));
    const auto resource = parse_resource(assignment.substr(0, equals));
    if (!resource) return failure("{}", resource.error());
    if (limits[*resource]) return failure("{} is given twice", key_of(*resource));
    const auto limit = parse_limit(*resource, assignment.substr(equals + 1));
    if (!limit) return failure("{}: {}", key_of(*resource), limit.error());
    limits[*resource] = *limit;
  }
  return limits;
}

Result<LimitSet> parse_request(std::string_view text) {
  std::vector<std::string> assignments;
  for (const std::string_view piece : split(text, ",")) {
    // Joined again, "4,096" is rejected for what it is.
    if (!assignments.empty() && is_digit(piece.front())) {
      assignments.back() += fmt::format(",{}", piece);
    } else if (!trimmed(piece).empty()) {
      assignments.emplace_back(piece);
    }
  }
  if (std::ranges::any_of(assignments, [](const std::string& each) { return std::ranges::count(each, '=') > 1; }))
    return failure("put a comma between one KEY=VALUE and the next");
  return parse_assignments(assignments);
}

std::string to_string(Resource resource, const Limit& limit) {
  switch (limit.kind) {
    case Limit::Kind::max:
      return "max";
    case Limit::Kind::per_cpu:
      return fmt::format("{}{}", exact_amount(resource, limit.value), kPerCpu);
    case Limit::Kind::per_gpu:
      return fmt::format("{}{}", exact_amount(resource, limit.value), kPerGpu);
    case Limit::Kind::share:
      return fmt::format("{}%", static_cast<double>(limit.value * 100) / kWholeTable);
    case Limit::Kind::count:
      break;
  }
  return exact_amount(resource, limit.value);
}

std::vector<std::string> to_assignments(const LimitSet& limits) {
  std::vector<std::string> assignments;
  for (const Resource resource : kResources) {
    if (const auto& limit = limits[resource]) {
      assignments.push_back(fmt::format("{}={}", key_of(resource), to_string(resource, *limit)));
    }
  }
  return assignments;
}

std::string format_amount(Resource resource, Count amount) {
  return resource == Resource::mr_mem ? format_bytes(amount) : std::to_string(amount);
}

std::optional<Count> evaluate(const Limit& limit, Resource resource, const Sizes& sizes) {
  if (limit.kind == Limit::Kind::per_gpu && limit.value != 0 && sizes.gpus == kUnknownGpus) return std::nullopt;
  switch (limit.kind) {
    case Limit::Kind::count:
      return limit.value;
    case Limit::Kind::per_cpu:
    case Limit::Kind::per_gpu:
      return static_cast<Count>(
          std::clamp<Wide>(Wide{limit.value} * (limit.kind == Limit::Kind::per_cpu ? sizes.cpus() : sizes.gpus),
                           limit.least, kMaxCount));
    case Limit::Kind::share:
      if (const auto table = sizes.table(resource)) return static_cast<Count>(Wide{*table} * limit.value / kWholeTable);
      break;
    case Limit::Kind::max:
      break;
  }
  return std::nullopt;
}

std::optional<std::string> share_problem(const LimitSet& limits, std::string_view device,
                                         const PerResource<std::optional<Count>>& tables) {
  std::vector<std::string> keys;
  for (const Resource resource : kResources) {
    const auto& limit = limits[resource];
    if (limit && limit->kind == Limit::Kind::share && !tables[resource]) keys.emplace_back(key_of(resource));
  }
  if (keys.empty()) return std::nullopt;
  const bool one = keys.size() == 1;
  return fmt::format("{} reports no real size for its {} {}, so a share of {} limits nothing", device, join(keys, ", "),
                     one ? "table" : "tables", one ? "it" : "them");
}

}  // namespace rdmacg::policy
