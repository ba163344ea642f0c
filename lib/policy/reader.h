// Turns policy files into a Policy, or says what is wrong with them: "FILE:LINE:COLUMN: cause".
#pragma once

#include "policy/policy.h"

namespace rdmacg::policy {

inline constexpr std::size_t kMaxPatternBytes = 4096;
inline constexpr std::size_t kMaxDropIns = 1024;
inline constexpr std::size_t kMaxDeviceRules = 256;  // in one file
inline constexpr std::size_t kMaxGlobs = 1024;       // for one label of a "match"

// Each rule keeps its own mode. A file that is empty, or has only comments, has no rules.
Result<File> parse_file(std::string_view text, const std::string& path);
Result<File> read_policy_file(const std::string& path);

// The folder of drop-ins that goes with a policy file.
std::string drop_in_folder(const std::string& policy_path);

enum class IfMissing { fail, go_on };

// A policy file as it was read.
struct Source {
  std::string path;
  std::string text;

  bool operator==(const Source&) const = default;
};

// The file, then the *.json of its drop-in folder in name order.
// A candidate takes the place that place_of_candidate gives it. The file there is not read, so it may be bad.
Result<std::vector<Source>> read_sources(const std::string& path, IfMissing if_missing,
                                         const std::optional<Source>& candidate = std::nullopt);

// The file of the policy at `path` that a candidate stands for: the drop-in of its name if there is one, or if that
// starts with a digit, and else the main file.
std::string place_of_candidate(const std::string& path, const std::string& candidate);

// Parses each source, and applies the top-level mode to every rule.
Result<Policy> assemble(const std::vector<Source>& sources);

// read_sources, then assemble.
Result<Policy> load(const std::string& path, IfMissing if_missing);

// A path, glob or preset, normalised: no doubled or trailing slash, and a preset in lower case.
Result<std::string> parse_cgroup_pattern(std::string_view text);
Result<std::string> parse_device_glob(std::string_view text);

}  // namespace rdmacg::policy
