// Where schedulers, container engines and logins put their cgroups.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/job_name.h"
#include "policy/spelling.h"

namespace rdmacg::policy {

struct Preset {
  std::string_view name;
  bool is_job;
  bool is_for_rules_only;  // another preset matches whatever this one does, and names it better
  // Globs in which a name may also be a <placeholder> that spellings_of knows.
  std::vector<std::string_view> globs;
};

const std::vector<Preset>& presets();

// A name fits the placeholder if it has one of these.
const std::vector<Spelling>& spellings_of(std::string_view placeholder);
bool placeholder_matches(std::string_view placeholder, std::string_view name);

using model::JobName;

// From the last name of a cgroup that the preset of a job or a pod matched.
JobName job_name(std::string_view cgroup_name);

}  // namespace rdmacg::policy
