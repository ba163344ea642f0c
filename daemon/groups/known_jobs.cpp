#include "daemon/groups/known_jobs.h"

namespace rdmacg::daemon {

KnownJobs::KnownJobs(store::StateLog& state, const store::SavedState& saved) : state_(state) {
  std::multimap<std::uint64_t, const store::SavedJob*> in_order;
  for (const auto& [id, job] : saved.jobs) in_order.emplace(job.turn, &job);
  for (const auto& [turn, job] : in_order) put(*job);
}

// As JobName::answers_to has it.
const store::SavedJob* KnownJobs::find(const model::JobName& name) const {
  const auto by_sluid = id_by_sluid_.find(name.sluid);
  if (name.is_pod()) {
    const bool goes_by_uid = by_sluid != id_by_sluid_.end() && !model::is_static_pod(name.sluid);
    const auto found = by_id_.find(goes_by_uid ? by_sluid->second : name.id);
    return found != by_id_.end() && found->second.sluid == name.sluid ? &found->second : nullptr;
  }
  for (const std::string& id : {name.id, name.id.substr(0, name.id.find('.')), name.sluid,
                                by_sluid == id_by_sluid_.end() ? "" : by_sluid->second}) {
    if (const auto found = by_id_.find(id); found != by_id_.end()) return &found->second;
  }
  return nullptr;
}

void KnownJobs::put(store::SavedJob job) {
  forget(job.id);
  if (by_id_.size() >= kMaxJobs) forget(std::string(id_by_turn_.begin()->second));
  job.turn = id_by_turn_.empty() ? 1 : id_by_turn_.rbegin()->first + 1;
  id_by_turn_[job.turn] = job.id;
  if (!job.sluid.empty()) id_by_sluid_[job.sluid] = job.id;
  state_.put(job);
  by_id_[job.id] = job;
}

void KnownJobs::forget(const std::string& id) {
  const auto entry = by_id_.extract(id);
  if (!entry) return;
  id_by_turn_.erase(entry.mapped().turn);
  id_by_sluid_.erase(entry.mapped().sluid);
  state_.drop_job(id);
}

}  // namespace rdmacg::daemon
