// Turns recorded peaks into a policy.
#include <set>

#include "base/clock.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

struct Peaks {
  PerResource<Count> highest;
  std::size_t cgroups = 0;
  std::size_t refused = 0;
};

// By a rule's cgroup and device.
using ByRule = std::map<std::pair<std::string, std::string>, Peaks>;

// Peaks sorted under the rules that they could become. The best kind that has any is used.
class Evidence {
 public:
  void add(const Json& entry, const std::string& path, bool stands_alone) {
    if (contains(path, "/@run-")) return;
    for (const Json& rule : entry.at("rules"))
      add_to(rule.at("mode") == "observe" ? observing_ : enforcing_, rule.at("cgroup"), rule.at("device"), entry);
    if (const std::string preset = text_field(entry, "preset"); !preset.empty()) add_to(presets_, preset, "*", entry);
    if (stands_alone && !contains(path, "*")) add_to(paths_, path, "*", entry);
  }

  [[nodiscard]] const ByRule& best() const {
    return !observing_.empty() ? observing_ : !enforcing_.empty() ? enforcing_ : !presets_.empty() ? presets_ : paths_;
  }

 private:
  static void add_to(ByRule& rules, const std::string& cgroup, const std::string& glob, const Json& entry) {
    PerResource<Count> highest;
    bool refused = false;
    each_usage(entry, [&](const std::string& device, Resource resource, const Json& figures) {
      if (!glob_matches(glob, device)) return;
      highest[resource] = std::max(highest[resource], figures.at("peak").get<Count>());
      refused |= figures.at("refused") != 0;
    });
    if (highest == PerResource<Count>{}) return;
    Peaks& peaks = rules[{cgroup, glob}];
    for (const Resource resource : kResources)
      peaks.highest[resource] = std::max(peaks.highest[resource], highest[resource]);
    ++peaks.cgroups;
    peaks.refused += refused ? 1 : 0;
  }

  ByRule observing_;
  ByRule enforcing_;
  ByRule presets_;
  ByRule paths_;
};

Evidence gather(const Arguments& arguments) {
  Evidence evidence;
  const std::string oldest = format_time(wall_time() - std::chrono::days(arguments.days));
  each_record("ListHistory", "history", target_parameters(arguments), [&](const Json& record) {
    if (record.at("ended") < oldest) return false;
    evidence.add(record, record.at("cgroup"), true);
    return true;
  });
  try {
    const Json live = call("Status", target_parameters(arguments));
    const auto alone = principals(live.at("cgroups"));
    const std::set<const Json*> chosen(alone.begin(), alone.end());
    for (const Json& entry : live.at("cgroups")) evidence.add(entry, entry.at("path"), chosen.contains(&entry));
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.NotFound") throw;
  }
  return evidence;
}

// Rounded up; bytes to a size that reads well.
Count with_headroom(Resource resource, Count peak, unsigned percent) {
  peak = std::min(peak, Count{1} << 48);
  const Count raised = peak + (peak * percent + 99) / 100;
  const Count step = resource != Resource::mr_mem ? 1
                     : raised >= Count{64} << 30  ? 1 << 30
                     : raised >= 64 << 20         ? 1 << 20
                                                  : 4096;
  return (raised + step - 1) / step * step;
}

}  // namespace

int suggest(const Arguments& arguments) {
  const Evidence evidence = gather(arguments);
  if (evidence.best().empty()) throw Failure("no peaks are on record; run some jobs with the shim first");
  policy::File file;
  for (const auto& [subject, peaks] : evidence.best()) {
    policy::Rule rule{.cgroup = subject.first, .device = subject.second, .terminate_after = arguments.terminate_after};
    // A kind that nobody used gets no limit, since 0 would forbid its first use.
    for (const Resource resource : kResources) {
      const Count peak = peaks.highest[resource];
      if (peak != 0)
        rule.limits[resource] =
            policy::Limit{policy::Limit::Kind::count, with_headroom(resource, peak, arguments.headroom_percent)};
    }
    file.rules.push_back(rule);
    print_line(
        fmt::format(
            "rdmactl: {}: the highest peaks of {} cgroup{}, with {}% headroom{}", rule.cgroup, peaks.cgroups,
            peaks.cgroups == 1 ? "" : "s", arguments.headroom_percent,
            peaks.refused == 0 ? "" : fmt::format("; {} had refusals, and wanted more than that", peaks.refused)),
        stderr);
  }
  std::fputs(policy::to_json_text(file).c_str(), stdout);
  return 0;
}

}  // namespace rdmacg::cli
