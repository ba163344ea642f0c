#include "cli/records/job_index.h"

#include <fmt/format.h>

namespace rdmacg::cli {
namespace {

std::uint32_t hash_of(const JobIndex::Job& job) {
  return static_cast<std::uint32_t>(std::hash<std::string>()(job.key));
}

// What a record does not tell sets it apart from nothing: during an upgrade, only some nodes name the cluster.
bool has_same_id(const JobIndex::Job& a, const JobIndex::Job& b) {
  return a.key == b.key && (a.cluster == nullptr || b.cluster == nullptr || a.cluster == b.cluster);
}

bool is_same_job(const JobIndex::Job& a, const JobIndex::Job& b) {
  return has_same_id(a, b) && (a.uid == 0 || b.uid == 0 || a.uid == b.uid) && a.started <= b.ended + kLongestRequeue &&
         b.started <= a.ended + kLongestRequeue;
}

}  // namespace

std::uint32_t JobIndex::number_of(const model::Finished& record) {
  const model::GroupReport& group = record.group;
  const bool is_job = group.kind == model::GroupKind::job;
  return place(
      {is_job ? group.job.label() : fmt::format("{}\n{} {} {}", group.path, record.origin, record.host, record.id),
       nullptr, group.uid.value_or(0), kNone, group.started.value_or(record.ended), record.ended},
      is_job ? group.job.cluster : "");
}

std::uint32_t JobIndex::number_of(const model::Event& event) {
  return place({event.job.label(), nullptr, event.uid, kNone, event.time, event.last_time}, event.job.cluster);
}

std::uint32_t JobIndex::place(Job job, const std::string& cluster) {
  if (!cluster.empty()) job.cluster = &*clusters_.insert(cluster).first;
  std::uint32_t* number = &first_by_hash_.try_emplace(hash_of(job), kNone).first.value();
  while (*number != kNone && !is_same_job(job, jobs_[*number])) number = &jobs_[*number].next;
  if (*number == kNone) {
    jobs_.push_back(std::move(job));
    return *number = static_cast<std::uint32_t>(jobs_.size() - 1);
  }
  Job& known = jobs_[*number];
  if (known.cluster == nullptr) known.cluster = job.cluster;
  if (known.uid == 0) known.uid = job.uid;
  known.started = std::min(known.started, job.started);
  known.ended = std::max(known.ended, job.ended);
  return *number;
}

bool JobIndex::is_superseded(std::uint32_t number) const {
  const Job& job = jobs_[number];
  for (std::uint32_t other = first_by_hash_.at(hash_of(job)); other != kNone; other = jobs_[other].next) {
    if (has_same_id(job, jobs_[other]) && jobs_[other].started > job.ended) return true;
  }
  return false;
}

std::string_view JobIndex::cluster_of(std::uint32_t number) const {
  const std::string* cluster = jobs_[number].cluster;
  return cluster == nullptr ? std::string_view() : *cluster;
}

std::string JobIndex::qualified(std::uint32_t number, const std::string& name) const {
  return clusters_.size() < 2 || cluster_of(number).empty() ? name : fmt::format("{}/{}", cluster_of(number), name);
}

}  // namespace rdmacg::cli
