// The part of the GroupTree that keeps the names, labels and requests of jobs.
#include "daemon/groups/group_tree.h"

namespace rdmacg::daemon {

namespace {

// These two follow from a pod's name, so they need no agent.
model::JobFacts with_name(model::JobFacts facts, const model::JobName& job) {
  if (const auto pod = model::split_pod_name(job.id)) {
    facts.labels["namespace"] = pod->space;
    facts.labels[policy::kNameLabel] = pod->name;
  }
  return facts;
}

}  // namespace

void GroupTree::take_facts_of_job(Group& group) {
  const store::SavedJob* job = known_jobs_.find(group.job);
  if (job == nullptr) return;
  if (group.job.id.empty() && job->id != group.job.sluid) group.job.id = job->id;
  set_facts(group, with_name(job->facts, group.job));
}

void GroupTree::learn_job_id(Group& group) {
  if (!group.job.id.empty() || group.job.sluid.empty()) return;
  group.job.id = cgroups_.job_id(group.path, group.job.sluid);
  if (group.job.id.empty()) return;
  const store::SavedJob* job = known_jobs_.find(group.job);
  label(group, job != nullptr ? job->facts : group.facts);
  save(group);
}

std::vector<const Group*> GroupTree::find_jobs(std::string_view wanted) {
  std::vector<const Group*> found;
  for (const auto& [id, group] : jobs_) {
    learn_job_id(*group);
    if (!group->job.answers_to(wanted)) continue;
    if (!wanted.ends_with('*') && !group->job.is_pod()) found.clear();
    found.push_back(group);
  }
  return found;
}

// A pod's name passes to the next pod, so its UID decides. But any pod can claim to mirror a static one, and is
// believed only if it has that one's name.
std::vector<const Group*> GroupTree::jobs_meant_by(const model::LabelChange& change) {
  if (!model::is_pod_name(change.sluid)) return find_jobs(change.job);
  std::vector<const Group*> groups = find_jobs(change.sluid);
  if (model::is_static_pod(change.sluid))
    std::erase_if(groups, [&](const Group* group) { return group->job.id != change.job; });
  for (const Group* group : groups) own(*group).job.id = change.job;
  return groups;
}

void GroupTree::set_facts(Group& group, const model::JobFacts& facts) {
  group.facts = facts;
  if (group.kind == model::GroupKind::job) {
    group.job.alias = policy::alias_of(facts.labels);
    group.job.cluster = model::cluster_in(facts.labels);
  }
  for (const auto& [key, value] : facts.labels) label_keys_.insert(key);
}

bool GroupTree::label(const Group& group, const model::JobFacts& given) {
  const model::JobFacts facts = with_name(given, group.job);
  if (facts == group.facts) return false;
  set_facts(own(group), facts);
  keep_saved(group);
  save(group);
  relabelled_.push_back(group.id);
  return true;
}

// A cpuset follows a job that shrinks, and a label is all that there is without one.
Count GroupTree::weight_under(const Rulebook& rulebook, const Group& group) const {
  if (!rulebook.has_guarantee() || group.gone || group.part_holder() != &group) return 0;
  const std::optional<double> labelled = policy::cpus_of(group.facts.labels);
  const std::optional<double> given =
      labelled && group.job.is_pod() ? labelled : cgroups_.given_cpus(group.path, group.job);
  const double cpus = labelled && given ? std::min(*labelled, *given) : labelled.value_or(given.value_or(0));
  return found_node_size().under(rulebook.policy()).weight_of(cpus, policy::gpus_of(group.facts.labels));
}

Result<bool> GroupTree::label_job(const model::LabelChange& change) {
  if (change.ended) {
    if (change.sluid.empty() || known_jobs_.find({change.job, change.sluid}) != nullptr) known_jobs_.forget(change.job);
    return false;
  }
  std::vector<const Group*> groups = jobs_meant_by(change);
  if (groups.empty() && change.needs_running_job()) return false;
  if (groups.empty()) groups.push_back(nullptr);
  std::vector<store::SavedJob> jobs;
  for (const Group* group : groups) {
    const model::JobName name = group != nullptr ? group->job : model::JobName{change.job, change.sluid};
    const store::SavedJob* known = known_jobs_.find(name);
    store::SavedJob& job = jobs.emplace_back(known != nullptr ? *known : store::SavedJob{name.label()});
    if (name.is_pod()) job.sluid = name.sluid;
    if (!change.sluid.empty()) job.sluid = change.sluid;
    job.facts = policy::applied(change, group != nullptr ? group->facts : job.facts);
    if (job.facts.labels.size() > policy::kMaxLabels) return failure("a job has at most {} labels", policy::kMaxLabels);
  }
  bool changed = false;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const store::SavedJob& job = jobs[index];
    const store::SavedJob* known = known_jobs_.find({job.id, job.sluid});
    changed |=
        groups[index] != nullptr ? label(*groups[index], job.facts) : known == nullptr || known->facts != job.facts;
    for (const auto& [key, value] : job.facts.labels) label_keys_.insert(key);
    known_jobs_.put(job);
  }
  return changed;
}

}  // namespace rdmacg::daemon
