// The part of the GroupTree that keeps labels and requests.
#include "daemon/groups/group_tree.h"

namespace rdmacg::daemon {

void GroupTree::take_facts_of_job(Group& group) {
  const store::SavedJob* job = known_jobs_.find(group.job);
  if (job == nullptr) return;
  if (group.job.id.empty() && job->id != group.job.sluid) group.job.id = job->id;
  set_facts(group, job->facts);
}

void GroupTree::set_facts(Group& group, const model::JobFacts& facts) {
  group.facts = facts;
  if (group.kind == model::GroupKind::job) {
    group.job.alias = policy::alias_of(facts.labels);
    group.job.cluster = model::cluster_in(facts.labels);
  }
  for (const auto& [key, value] : facts.labels) label_keys_.insert(key);
}

bool GroupTree::label(const Group& group, const model::JobFacts& facts) {
  if (facts == group.facts) return false;
  set_facts(own(group), facts);
  keep_saved(group);
  save(group);
  relabelled_.push_back(group.id);
  return true;
}

Result<bool> GroupTree::label_job(const model::LabelChange& change) {
  if (change.ended) {
    known_jobs_.forget(change.job);
    return false;
  }
  std::vector<const Group*> groups = find_jobs(change.job);
  if (groups.empty() && model::is_alias(change.job)) return false;
  if (groups.empty()) groups.push_back(nullptr);
  std::vector<store::SavedJob> jobs;
  for (const Group* group : groups) {
    const model::JobName name = group != nullptr ? group->job : model::JobName{change.job};
    const store::SavedJob* known = known_jobs_.find(name);
    store::SavedJob& job = jobs.emplace_back(known != nullptr ? *known : store::SavedJob{name.label()});
    if (!change.sluid.empty()) job.sluid = change.sluid;
    job.facts = policy::applied(change, group != nullptr ? group->facts : job.facts);
    if (job.facts.labels.size() > policy::kMaxLabels) return failure("a job has at most {} labels", policy::kMaxLabels);
  }
  bool changed = false;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const store::SavedJob& job = jobs[index];
    const store::SavedJob* known = known_jobs_.find({job.id});
    changed |=
        groups[index] != nullptr ? label(*groups[index], job.facts) : known == nullptr || known->facts != job.facts;
    for (const auto& [key, value] : job.facts.labels) label_keys_.insert(key);
    known_jobs_.put(job);
  }
  return changed;
}

}  // namespace rdmacg::daemon
