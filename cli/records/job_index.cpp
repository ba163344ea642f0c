#include "cli/records/job_index.h"

#include <fmt/format.h>

namespace rdmacg::cli {
namespace {

// What a record does not tell sets it apart from nothing: during an upgrade, only some nodes name the cluster.
bool is_same_job(const JobIndex::Job& a, const JobIndex::Job& b) {
  return a.key == b.key && (a.cluster == nullptr || b.cluster == nullptr || a.cluster == b.cluster) &&
         (a.uid == 0 || b.uid == 0 || a.uid == b.uid) && a.started <= b.ended + kLongestRequeue &&
         b.started <= a.ended + kLongestRequeue;
}

}  // namespace

std::uint32_t JobIndex::number_of(const model::Finished& record) {
  const model::GroupReport& group = record.group;
  const bool is_job = group.kind == model::GroupKind::job;
  return place(
      {is_job ? group.job.label() : fmt::format("{}\n{} {} {}", group.path, record.origin, record.host, record.id),
       nullptr, group.uid.value_or(0), group.started.value_or(record.ended), record.ended},
      is_job ? group.job.cluster : "");
}

std::uint32_t JobIndex::number_of(const model::Event& event) {
  return place({event.job.label(), nullptr, event.uid, event.time, event.last_time}, event.job.cluster);
}

// With a million jobs, a std::unordered_multimap spends a quarter of a report's time on cache misses. This has one for
// each job.
std::uint32_t JobIndex::place(Job job, const std::string& cluster) {
  if (!cluster.empty()) job.cluster = &*clusters_.insert(cluster).first;
  const auto slot_for = [this](std::uint32_t hash, const auto& is_wanted) -> Slot& {
    std::size_t at = hash % slots_.size();
    while (slots_[at].job != 0 && !(slots_[at].hash == hash && is_wanted(jobs_[slots_[at].job - 1])))
      at = (at + 1) % slots_.size();
    return slots_[at];
  };
  if (2 * jobs_.size() >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.job != 0) slot_for(slot.hash, [](const Job& /*other*/) { return false; }) = slot;
    }
  }
  const auto hash = static_cast<std::uint32_t>(std::hash<std::string>()(job.key));
  Slot& slot = slot_for(hash, [&](const Job& other) { return is_same_job(job, other); });
  if (slot.job == 0) {
    jobs_.push_back(std::move(job));
    slot = {hash, static_cast<std::uint32_t>(jobs_.size())};
    return slot.job - 1;
  }
  Job& known = jobs_[slot.job - 1];
  if (known.cluster == nullptr) known.cluster = job.cluster;
  if (known.uid == 0) known.uid = job.uid;
  known.started = std::min(known.started, job.started);
  known.ended = std::max(known.ended, job.ended);
  return slot.job - 1;
}

std::string_view JobIndex::cluster_of(std::uint32_t number) const {
  const std::string* cluster = jobs_[number].cluster;
  return cluster == nullptr ? std::string_view() : *cluster;
}

std::string JobIndex::qualified(std::uint32_t number, const std::string& name) const {
  return clusters_.size() < 2 || cluster_of(number).empty() ? name : fmt::format("{}/{}", cluster_of(number), name);
}

}  // namespace rdmacg::cli
