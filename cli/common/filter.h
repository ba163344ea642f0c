// What a command is about: a target, and what narrows it down. Its names are text; see from_bytes.
#pragma once

#include "base/json.h"
#include "cli/common/command_line.h"
#include "model/group_report.h"

namespace rdmacg::cli {

struct Filter {
  // The target is at most one of these three, with all that is below it.
  std::optional<std::string> cgroup;
  std::optional<std::string> job;
  std::optional<std::string> run;

  std::optional<pid_t> pid;
  std::optional<uid_t> uid;
  std::optional<std::string> device;  // a glob
  std::optional<WallTime> since;

  // "job 17", "/job1" or "process 4711"; empty if none was given.
  [[nodiscard]] std::string target_name() const;
  [[nodiscard]] bool has_target() const { return !target_name().empty(); }

  // For the daemon's methods: the target alone, and all of the filter.
  [[nodiscard]] Json target_parameters() const;
  [[nodiscard]] Json parameters() const;

  [[nodiscard]] bool takes_device(std::string_view name) const { return !device || glob_matches(*device, name); }
  void drop_other_devices(model::GroupReport& group) const;
};

// Whether a cgroup is `top`, or below it.
bool is_within(std::string_view path, std::string_view top);

// The options that fill a filter. add_target is --job or a CGROUP, and add_filters the three after it.
void add_job(CommandLine& line, Filter& filter);
void add_target(CommandLine& line, Filter& filter);
Option add_user(CommandLine& line, Filter& filter, const char* help = "Only this user's");
Option add_device(CommandLine& line, Filter& filter);
void add_since(CommandLine& line, Filter& filter);
void add_until(CommandLine& line, std::optional<WallTime>& until);
void add_filters(CommandLine& line, Filter& filter);
void add_pid(CommandLine& line, Filter& filter);

// For a command whose words start with the cgroup, unless --job stands for it.
void take_target(CommandLine& line, std::vector<std::string>& words, Filter& filter);

// A moment as people type it: "7d", "90 min", "today", "2026-03", "2026-03-01" or "2026-03-01 12:00", in the local zone
// unless it ends in Z.
std::optional<WallTime> parse_moment(std::string_view text, WallTime now);

}  // namespace rdmacg::cli
