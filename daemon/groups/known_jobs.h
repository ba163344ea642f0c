// The labels and requests of jobs, by their names. Slurm runs its prolog before a job has a cgroup, and may remove
// that cgroup and make it again between two steps.
#pragma once

#include "daemon/store/state_log.h"
#include "model/job_name.h"

namespace rdmacg::daemon {

class KnownJobs {
 public:
  // Where nobody tells of the ends of jobs, the one that was changed longest ago is forgotten.
  static constexpr std::size_t kMaxJobs = 4096;

  KnownJobs(store::StateLog& state, const store::SavedState& saved);

  [[nodiscard]] const store::SavedJob* find(const model::JobName& name) const;
  void put(store::SavedJob job);
  void forget(const std::string& id);

 private:
  store::StateLog& state_;
  std::map<std::string, store::SavedJob> by_id_;
  std::map<std::string, std::string> id_by_sluid_;
  std::map<std::uint64_t, std::string> id_by_turn_;
};

}  // namespace rdmacg::daemon
