#include "policy/warnings.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace rdmacg::policy {
namespace {

using Warnings = std::vector<std::string>;

// One page is 4K, and no RDMA program works within a few of them.
constexpr Count kLeastLikelyMemory = 1 << 20;

// PBS and LSF call an element of a job array "17[3].server" and "job.17[3].4711".
bool is_array_index(std::string_view text) {
  const std::size_t end = text.find_first_not_of("0123456789*", 1);
  return end != 1 && end != std::string_view::npos && text.substr(end).starts_with("].");
}

// The first piece of `glob` that is special to a shell, a regular expression or a template, but not to us.
std::optional<std::string_view> foreign_syntax(std::string_view glob) {
  for (std::size_t at = 0; at < glob.size(); ++at) {
    const std::string_view rest = glob.substr(at);
    // A dot after a letter is an ordinary part of a name, as in "job.*".
    if (rest.starts_with(".*") && (at == 0 || contains("/_-", glob.substr(at - 1, 1)))) return rest.substr(0, 2);
    // systemd writes a dash in a unit's name as \x2d.
    if (rest.starts_with("\\x") || (rest.starts_with('[') && is_array_index(rest))) continue;
    if (contains("?[{(|^$%<\\", rest.substr(0, 1))) return rest.substr(0, 1);
  }
  return std::nullopt;
}

bool is_amount(const std::optional<Limit>& limit) { return limit && limit->kind != Limit::Kind::max; }

// Whether `backstop` is less than `limit` whatever the number of CPUs and the size of the tables.
bool is_below(const Limit& backstop, const Limit& limit) {
  using enum Limit::Kind;
  const bool comparable =
      backstop.kind == count ? limit.kind == count || limit.scales() : limit.scales() && backstop.kind == limit.kind;
  return comparable && std::max(backstop.value, backstop.least) < limit.value;
}

// The last rule that sets a key, and its place in the order of rules.
struct Setter {
  const Rule* rule = nullptr;
  std::size_t order = 0;
};

Setter later(const Setter& a, const Setter& b) { return a.order < b.order ? b : a; }

// What the enforced rules with one cgroup pattern and one device glob come to.
struct Layer {
  PerResource<Setter> limits;
  PerResource<Setter> backstop;
};
using Layers = std::map<std::pair<std::string_view, std::string_view>, Layer>;

// Leaves out patterns without a backstop, of which a large policy has many.
Layers layers_of(const std::vector<const Rule*>& rules) {
  Layers layers;
  for (const Rule* rule : rules) {
    if (limits_something(rule->backstop)) layers.try_emplace({rule->cgroup, "*"});
  }
  std::size_t order = 0;
  for (const Rule* rule : rules) {
    if (rule->mode == Mode::observe || !rule->match.empty() || !layers.contains({rule->cgroup, "*"})) continue;
    Layer& layer = layers[{rule->cgroup, rule->device}];
    ++order;
    for (const Resource resource : kResources) {
      if (rule->limits[resource]) layer.limits[resource] = {rule, order};
      if (rule->backstop[resource]) layer.backstop[resource] = {rule, order};
    }
  }
  return layers;
}

// Each backstop that is below a limit, under the later of the two rules.
std::map<const Rule*, Warnings> low_backstops(const std::vector<const Rule*>& rules) {
  const Layers layers = layers_of(rules);
  std::map<const Rule*, Warnings> found;
  for (const auto& [patterns, own] : layers) {
    const Layer& general = layers.at({patterns.first, "*"});
    for (const Resource resource : kResources) {
      const Resource key = resource == Resource::hca_handle ? resource : Resource::hca_object;
      const Setter limiting = later(own.limits[resource], general.limits[resource]);
      const Setter backing = later(own.backstop[key], general.backstop[key]);
      if (resource == Resource::mr_mem || limiting.rule == nullptr || backing.rule == nullptr) continue;
      // Two rules for all devices are compared once, in their own layer.
      if (limiting.rule->device != patterns.second && backing.rule->device != patterns.second) continue;
      // A limit on all objects binds each kind too, so only that one is compared.
      const Rule* total = later(own.limits[key], general.limits[key]).rule;
      if (resource != key && total != nullptr && is_amount(total->limits[key])) continue;
      const Limit& limit = *limiting.rule->limits[resource];
      const Limit& backstop = *backing.rule->backstop[key];
      if (!is_below(backstop, limit)) continue;
      const Rule* rule = later(limiting, backing).rule;
      const auto place = [&](const Setter& setter) { return setter.rule == rule ? "" : " at " + setter.rule->source; };
      found[rule].push_back(fmt::format(
          "the backstop {}={}{} is below the limit {}={}{}, so that limit is never reached", key_of(key),
          to_string(key, backstop), place(backing), key_of(resource), to_string(resource, limit), place(limiting)));
    }
  }
  return found;
}

Warnings size_warnings(const Rule& rule) {
  const auto& limit = rule.limits[Resource::mr_mem];
  if (!is_amount(limit) || limit->value == 0 || limit->value >= kLeastLikelyMemory) return {};
  return {fmt::format("mr_mem is only {} bytes{}; if you meant more, add a unit, as in \"64M\" or \"64G\"",
                      limit->value,
                      !limit->scales()                      ? ""
                      : limit->kind == Limit::Kind::per_cpu ? " for each CPU"
                                                            : " for each GPU")};
}

Warnings job_warnings(const Rule& rule) {
  Warnings found;
  const bool is_pod = rule.cgroup == "@pod";
  const Warnings usual = is_pod ? Warnings{"namespace", "service_account", "priority_class", "gpus", "cluster"}
                                : Warnings{"user", "account", "partition", "qos", "array", "gpus", "het", "cluster"};
  if (const std::string key = chosen_by_author(rule.match); rule.cgroup == "@container" && !key.empty())
    found.push_back(fmt::format("this rule fits no pod, because a pod's author chooses its \"{}\"", key));
  for (const auto& [key, globs] : rule.match) {
    if (const std::string* meant = closest_word(key, usual);
        key.size() > 4 && meant != nullptr && std::ranges::count(usual, key) == 0)
      found.push_back(fmt::format("the {} sets no label \"{}\"{}", is_pod ? "pod agent" : "Slurm plugin", key,
                                  did_you_mean(*meant)));
    for (const std::string& glob : globs) {
      if (key == "user" && parse_number<Count>(glob)) {
        found.push_back(fmt::format("the label user is a name, and {} looks like a uid", glob));
      } else if (contains(glob, ",")) {
        found.push_back(
            fmt::format(R"(the {} "{}" is read as one value; for several, write a list in [ ])", key, glob));
      } else if (const auto piece = foreign_syntax(glob); piece || contains("!<>", glob.substr(0, 1))) {
        found.push_back(fmt::format("'{}' in the {} \"{}\" is literal; only * is a wildcard",
                                    piece ? piece->front() : glob.front(), key, glob));
      }
    }
  }
  for (const Resource resource : kResources) {
    const auto& bound = rule.may_request[resource];
    const auto& limit = rule.limits[resource];
    if (bound && limit && is_below(*bound, *limit)) {
      found.push_back(
          fmt::format("may_request of {} is below its limit, so no job can ask for more", key_of(resource)));
    }
  }
  return found;
}

Warnings reserve_warnings(const DeviceRule& entry) {
  constexpr Count kAnySize = 1'000'000;
  Warnings found;
  for (const Resource resource : kResources) {
    if (entry.guarantee[resource] == Limit{Limit::Kind::share, kAnySize} && found.empty()) {
      found.push_back(entry.source + ": a guarantee of 100% leaves no pool, so every process outside a job is refused");
    }
    const auto& reserve = entry.reserve[resource];
    if (!reserve || (reserve->kind == Limit::Kind::count && !entry.capacity[resource])) continue;
    const Count size = entry.capacity[resource].value_or(kAnySize);
    if (evaluate(*reserve, resource, {{}, [&](Resource /*table*/) { return size; }}) <= size / 2) continue;
    found.push_back(fmt::format("{}: the reserve of {} is over half its table; a reserve is what jobs must leave free",
                                entry.source, key_of(resource)));
  }
  return found;
}

Warnings capacity_warnings(const Rule& rule, const std::vector<DeviceRule>& devices) {
  Warnings found;
  for (const Resource resource : kResources) {
    const std::optional<Limit>& limit = rule.limits[resource];
    if (!limit || limit->kind != Limit::Kind::count) continue;
    const auto smaller = std::ranges::find_if(devices, [&](const DeviceRule& entry) {
      const std::optional<Count>& capacity = entry.capacity[resource];
      const std::string& narrower = glob_matches(rule.device, entry.device) ? entry.device : rule.device;
      return capacity && *capacity < limit->value && glob_matches(entry.device, narrower) &&
             merge_for(devices, narrower).capacity[resource] == capacity;
    });
    if (smaller == devices.end()) continue;
    found.push_back(fmt::format("{} {} is above the capacity of {} for device \"{}\", so it stops nothing there",
                                key_of(resource), limit->value, smaller->capacity[resource].value_or(0),
                                smaller->device));
  }
  return found;
}

Warnings no_effect_warnings(const Rule& rule, Mode top_level) {
  Warnings found;
  if (rule.is_empty()) found.emplace_back("this rule has no limits, backstop or terminate_after, so it does nothing");
  // A top-level observe is a trial of the whole policy, and these keys take effect when it ends.
  if (rule.mode == Mode::observe && top_level == Mode::enforce) {
    if (limits_something(rule.backstop)) found.emplace_back("this rule only observes, so its backstop does nothing");
    if (rule.terminate_after.value_or(0) != 0)
      found.emplace_back("this rule only observes, so its terminate_after does nothing");
  }
  return found;
}

}  // namespace

Warnings pattern_warnings(const Rule& rule) {
  Warnings found;
  if (const auto piece = foreign_syntax(rule.cgroup)) {
    found.push_back(
        *piece == ".*"
            ? fmt::format("the dot of .* in \"{:.80}\" is literal; * alone matches any part of a name", rule.cgroup)
            : fmt::format("'{}' in \"{:.80}\" is literal; only * and ** are wildcards", *piece, rule.cgroup));
  } else if (contains(rule.cgroup, ",/") || contains(rule.cgroup, " /")) {
    found.push_back(fmt::format("\"{:.80}\" is read as one path; write a rule for each cgroup", rule.cgroup));
  } else if (rule.cgroup.starts_with("/@")) {
    found.push_back(fmt::format("\"{:.80}\" is read as a path; a preset stands alone, without a slash", rule.cgroup));
  }
  if (const auto piece = foreign_syntax(rule.device))
    found.push_back(
        fmt::format("'{}' in the device \"{}\" is literal; only * is a wildcard", piece->front(), rule.device));
  // udev puts capitals inside some names, as in roceP2p1s0, but never first.
  if (const std::string first = rule.device.substr(0, 1); lower_case(first) != first) {
    found.push_back(
        fmt::format(R"(case matters in the device "{}"; did you mean "{}"?)", rule.device, lower_case(rule.device)));
  }
  return found;
}

Warnings limit_warnings(const Rule& rule, const Policy& earlier) {
  std::vector<const Rule*> rules = earlier.rules();
  rules.push_back(&rule);
  Warnings found = size_warnings(rule);
  std::ranges::copy(low_backstops(rules)[&rule], std::back_inserter(found));
  return found;
}

Warnings warnings(const Policy& policy) {
  const std::vector<const Rule*> rules = policy.rules();
  const std::vector<DeviceRule> devices = policy.devices();
  const Mode top_level = policy.mode();
  const auto backstops = low_backstops(rules);
  Warnings found;
  for (const Rule* rule : rules) {
    const auto add = [&](const Warnings& more) {
      for (const std::string& warning : more) found.push_back(fmt::format("{}: {}", rule->source, warning));
    };
    add(pattern_warnings(*rule));
    add(size_warnings(*rule));
    add(job_warnings(*rule));
    add(capacity_warnings(*rule, devices));
    add(no_effect_warnings(*rule, top_level));
    if (const auto low = backstops.find(rule); low != backstops.end()) add(low->second);
  }
  for (const DeviceRule& entry : devices) std::ranges::move(reserve_warnings(entry), std::back_inserter(found));
  const File* last = nullptr;
  for (const File& file : policy.files) last = file.meter ? &file : last;
  for (const File& file : policy.files) {
    if (file.unsafe_backstops)
      found.push_back(fmt::format(
          R"({}: "unsafe_backstops" does nothing; remove it, and reboot if an earlier release ran with it since boot)",
          file.path));
    if (last == nullptr || !file.meter || file.meter == last->meter) continue;
    found.push_back(fmt::format(R"({}: its "meter" has no effect, because {} sets it to "{}")", file.path, last->path,
                                name_of(policy.meter())));
  }
  return found;
}

}  // namespace rdmacg::policy
