#include "cli/common/filter.h"

#include <fmt/format.h>
#include <pwd.h>

#include "cli/common/output.h"

namespace rdmacg::cli {
namespace {

std::optional<std::chrono::seconds> parse_span(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, int>, 5> kUnits{
      {{"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", 86400}, {"weeks", 604800}}};
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto count = parse_number<std::uint32_t>(text.substr(0, digits));
  const std::string_view unit = trimmed(text.substr(digits));
  for (const auto& [name, seconds] : kUnits) {
    if (count && !unit.empty() && name.starts_with(unit)) return std::chrono::seconds(std::int64_t{*count} * seconds);
  }
  return std::nullopt;
}

// Takes a name as the kernel has it or as our JSON does, with or without the usual mount.
void take_cgroup(CommandLine& line, const std::string& typed, Filter& filter) {
  constexpr std::string_view kMount = "/sys/fs/cgroup/";
  const std::string path = from_bytes(to_bytes(typed));
  const auto names = split(std::string_view(path).substr(path.starts_with(kMount) ? kMount.size() : 0), "/");
  filter.cgroup = path.starts_with('@') ? path : "/" + join({names.begin(), names.end()}, "/");
  if (!typed.empty() && is_digit(typed.front()) && typed.find_first_not_of("0123456789_+*") == std::string::npos)
    line.hints.push_back("that was taken for a cgroup; for a job, write --job " + shell_word(typed));
}

WallTime moment_of(const std::string& text) {
  if (const std::optional<WallTime> moment = parse_moment(text, wall_time())) return *moment;
  throw UsageError(fmt::format("\"{:.40}\" is neither a span such as 7d nor a time such as 2026-03-01 12:00", text));
}

}  // namespace

std::string Filter::target_name() const {
  if (pid) return fmt::format("process {}", *pid);
  return job ? model::job_title(*job) : cgroup.value_or("");
}

Json Filter::target_parameters() const {
  Json json = Json::object();
  if (cgroup) json["cgroup"] = *cgroup;
  if (job) json["job"] = *job;
  if (run) json["run"] = *run;
  return json;
}

Json Filter::parameters() const {
  Json json = target_parameters();
  if (pid) json["pid"] = *pid;
  if (uid) json["uid"] = *uid;
  if (device) json["device"] = *device;
  if (since) json["since"] = format_time(*since);
  return json;
}

void Filter::drop_other_devices(model::GroupReport& group) const {
  if (device) std::erase_if(group.devices, [&](const auto& entry) { return !takes_device(entry.first); });
}

bool is_within(std::string_view path, std::string_view top) {
  return top == "/" || path == top || (path.starts_with(top) && path[top.size()] == '/');
}

void add_job(CommandLine& line, Filter& filter) {
  const auto take = [&](const std::string& id) {
    if (split(id, ",").empty()) throw UsageError("it needs a job's name");
    if (id.find_first_of(",[") != std::string::npos)
      line.hints.emplace_back("--job takes one job, or a whole array as '4_*'");
    filter.job = from_bytes(id);
  };
  line.value("--job", "ID", take, "A job, in place of its cgroup: 17, 4_1, 4+1, '4_*' or a SLUID");
  const auto take_pod = [&](const std::string& name) {
    if (!model::is_pod_name(name) || name.starts_with('/') || name.ends_with('/'))
      throw UsageError(fmt::format("write NAMESPACE/NAME, such as default/{:.40}", name.substr(name.find('/') + 1)));
    filter.job = from_bytes(name);
  };
  line.value("--pod", "NAME", take_pod, "A pod, as NAMESPACE/NAME; * is a wildcard").excludes({"--job"});
}

void add_target(CommandLine& line, Filter& filter) {
  add_job(line, filter);
  const auto take = [&](const std::string& path) { take_cgroup(line, path, filter); };
  line.value("CGROUP", "", take, "Only this cgroup and those below it").excludes({"--job", "--pod"});
}

Option add_user(CommandLine& line, Filter& filter, const char* help) {
  const auto take = [&](const std::string& name) {
    const passwd* user = getpwnam(name.c_str());
    filter.uid = user != nullptr ? user->pw_uid : parse_number<uid_t>(name);
    if (!filter.uid) throw UsageError(fmt::format("there is no user \"{:.40}\"", name));
  };
  return line.value("-u,--user", "USER", take, help);
}

Option add_device(CommandLine& line, Filter& filter) {
  const auto take = [&](const std::string& glob) { filter.device = from_bytes(glob); };
  return line.value("--device", "GLOB", take, "Only devices that match");
}

void add_since(CommandLine& line, Filter& filter) {
  const auto take = [&](const std::string& text) { filter.since = moment_of(text); };
  line.value("--since", "WHEN", take, "Only since then: 90m, 12h, 7d, today, 2026-03 or 2026-03-01");
}

void add_until(CommandLine& line, std::optional<WallTime>& until) {
  line.value(
      "--until", "WHEN", [&](const std::string& text) { until = moment_of(text); }, "Only jobs that ended before then");
}

void add_filters(CommandLine& line, Filter& filter) {
  add_user(line, filter);
  add_device(line, filter);
  add_since(line, filter);
}

void add_pid(CommandLine& line, Filter& filter) {
  const auto take = [&](const std::string& text) {
    filter.pid = static_cast<pid_t>(number_in(text, {1, std::numeric_limits<pid_t>::max()}));
  };
  line.value("--pid", "PID", take, "Only this process");
}

void take_target(CommandLine& line, std::vector<std::string>& words, Filter& filter) {
  if (filter.job || filter.uid) return;
  if (words.empty() || (contains(words.front(), "=") && !words.front().starts_with('/')))
    throw UsageError("name a cgroup first, or give --job or --pod");
  take_cgroup(line, words.front(), filter);
  words.erase(words.begin());
}

std::optional<WallTime> parse_moment(std::string_view text, WallTime now) {
  using std::chrono::system_clock;
  const std::string typed(trimmed(text));
  const std::string word = lower_case(typed);
  if (const auto span = parse_span(word)) {
    return now - std::min(*span, std::chrono::floor<std::chrono::seconds>(now.time_since_epoch()));
  }
  if (typed.ends_with('Z') && contains(typed, ".")) return parse_time(typed);
  const auto local = [](std::tm parts) {
    parts.tm_isdst = -1;
    return WallTime(std::chrono::seconds(mktime(&parts)));
  };
  if (word == "today" || word == "yesterday") {
    const std::time_t seconds = system_clock::to_time_t(now);
    std::tm day{};
    localtime_r(&seconds, &day);
    return local({.tm_mday = day.tm_mday - (word == "today" ? 0 : 1), .tm_mon = day.tm_mon, .tm_year = day.tm_year});
  }
  for (const char* format : {"%Y-%m", "%F", "%F %R", "%F %T", "%FT%R", "%FT%T"}) {
    std::tm parts{.tm_mday = 1};
    const char* end = strptime(typed.c_str(), format, &parts);
    // "01-02-03" could be any of three dates.
    if (end == nullptr || typed.find('-') != 4) continue;
    std::tm in_utc = parts;
    const std::time_t seconds = timegm(&in_utc);
    if (in_utc.tm_mon != parts.tm_mon) continue;  // such as 30 February
    if (*end == '\0') return local(parts);
    if (std::string_view(end) == "Z") return WallTime(std::chrono::seconds(seconds));
  }
  return std::nullopt;
}

}  // namespace rdmacg::cli
