#include "cli/common/output.h"

#include <fmt/chrono.h>
#include <pwd.h>

#include "base/files.h"
#include "base/text.h"
#include "cli/common/layout.h"
#include "model/job_name.h"
#include "policy/limit.h"

namespace rdmacg::cli {

void print_line(std::string_view line, std::FILE* stream) { std::fputs((printable(line) + "\n").c_str(), stream); }

void print_folded(std::string_view first, std::string_view text, std::size_t indent) {
  for (const std::string& line : folded(first, text, indent)) std::puts(line.c_str());
}

void print_json(Json json, std::FILE* stream) {
  json.update({{"host", host_name()}, {"time", format_time(wall_time())}});
  std::fputs((to_text(json, 2) + "\n").c_str(), stream);
}

void print_json_line(const Json& json, std::FILE* stream) { std::fputs((to_text(json) + "\n").c_str(), stream); }

void complain(std::string_view message) { print_line(fmt::format("rdmactl: {}", message), stderr); }

Json error_json(std::string_view message, Json others) {
  others.update({{"ok", false}, {"error", from_bytes(to_bytes(message))}});
  return others;
}

std::string amount_text(Resource resource, std::optional<Count> amount) {
  return amount ? policy::format_amount(resource, *amount) : "-";
}

std::string user_name(uid_t uid) {
  // Each look-up may go to a directory server.
  static std::map<uid_t, std::string> names;
  const auto [entry, is_new] = names.try_emplace(uid);
  if (is_new) {
    const passwd* user = getpwuid(uid);
    entry->second = user != nullptr ? user->pw_name : std::to_string(uid);
  }
  return entry->second;
}

std::string compact_amount(Resource resource, Count amount) {
  if (resource == Resource::mr_mem || amount < 100'000) return amount_text(resource, amount);
  const char* unit = "kMGTPE";
  for (amount /= 1000; amount >= 10'000; amount /= 1000) ++unit;
  return fmt::format("{}{}", amount, *unit);
}

std::string span_text(WallTime::duration span) {
  const auto seconds = std::max<std::int64_t>(std::chrono::round<std::chrono::seconds>(span).count(), 0);
  if (seconds < 120) return fmt::format("{}s", seconds);
  if (seconds < 3600) return fmt::format("{}m", seconds / 60);
  return seconds < 86400 ? fmt::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60)
                         : fmt::format("{}d{:02}h", seconds / 86400, seconds / 3600 % 24);
}

std::string local_time(WallTime time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  localtime_r(&seconds, &parts);
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", parts);
}

std::string shell_word(const std::string& word) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./@:+,=";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

std::string target_words(const std::string& job, const std::string& cgroup) {
  return job.empty() ? shell_word(cgroup) : fmt::format("{} {}", model::job_option(job), shell_word(job));
}

void warn_of_disabled_limits() { complain("limits are disabled, and nothing is refused until rdmactl enable"); }

}  // namespace rdmacg::cli
