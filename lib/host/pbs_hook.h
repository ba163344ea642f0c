// Where the cgroup hook of OpenPBS puts this node's jobs.
#pragma once

#include <optional>
#include <string>

#include "base/json.h"

namespace rdmacg::host {

struct PbsHook {
  Json settings;  // its pbs_cgroups.CF

  // Whether it makes a cgroup for each job in the v1 hierarchy of that name.
  [[nodiscard]] bool uses(const std::string& hierarchy) const;
};

// Empty unless this node starts pbs_mom and has the hook enabled. Only root can read the hook's files.
std::optional<PbsHook> read_pbs_hook();

// Whether the hook has made its folder for jobs in the hierarchy that is mounted there.
bool has_pbs_job_folder(const std::string& mount);

}  // namespace rdmacg::host
