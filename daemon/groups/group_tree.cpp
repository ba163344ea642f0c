#include "daemon/groups/group_tree.h"

#include <algorithm>

#include "base/text.h"
#include "policy/run_chain.h"

namespace rdmacg::daemon {
namespace {

Group* live_child(const Group& parent, std::string_view name, bool is_run) {
  for (auto child = parent.children.lower_bound(Group::Key{!is_run, name, 0});
       child != parent.children.end() && (*child)->name == name && (*child)->is_run() == is_run; ++child) {
    if (!(*child)->gone) return child->get();
  }
  return nullptr;
}

bool is_finished(const Group& group) { return group.gone && group.contexts == 0 && group.children.empty(); }

}  // namespace

GroupTree::GroupTree(const CgroupSource& cgroups, store::StateLog& state, std::function<WallTime()> clock,
                     std::shared_ptr<const Rulebook> rulebook, const store::SavedState& saved)
    : cgroups_(cgroups),
      state_(state),
      clock_(std::move(clock)),
      rulebook_(std::move(rulebook)),
      is_disabled_(saved.is_disabled),
      known_jobs_(state, saved) {
  root_.path = "/";
  by_id_[root_.id] = &root_;
  for (const auto& [id, group] : saved.groups) restore_group(saved, id, 0);
  // Every run looks idle until its contexts are adopted. Those that had one must be the last to be forgotten.
  for (const auto& [id, account] : saved.accounts) {
    for (const Group* run = by_id(account.group); run != nullptr && run->is_run(); run = run->parent) {
      set_idle(*run, account.uid);
    }
  }
  is_restored_ = true;
  for (const model::LabelChange& change : saved.spooled_labels) std::ignore = label_job(change);
}

const Group* GroupTree::by_id(std::uint64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

const Group* GroupTree::child_named(const Group& parent, std::string_view name) {
  return live_child(parent, name, false);
}

Group& GroupTree::add(Group& parent, std::uint64_t id, const std::string& name, bool is_run) {
  auto made = std::make_unique<Group>();
  Group& group = *made;
  group.id = id;
  group.parent = &parent;
  group.name = name;
  group.path = host::child_path(parent.path, name);
  group.made_by_root = parent.made_by_root && parent.root_only;
  last_own_id_ = std::max(last_own_id_, id);
  if (is_run) {
    group.kind = model::GroupKind::run;
    runs_.insert(group.key());
  } else if (const policy::Preset* preset = rulebook_->preset_at(matches_of(group))) {
    group.preset = preset->name;
    // What runs in a pod must not pass for another pod.
    if (preset->is_job && (preset->name != "@pod" || !parent.job_name().is_pod())) {
      group.kind = model::GroupKind::job;
      group.job = policy::job_name(name);
      jobs_[id] = &group;
      take_facts_of_job(group);
    }
  }
  parent.children.insert(std::move(made));
  by_id_[id] = &group;
  return group;
}

const Group* GroupTree::follow(const Group& parent, const std::string& name) {
  const auto info = cgroups_.info(host::child_path(parent.path, name));
  Group* group = live_child(parent, name, false);
  if (group != nullptr && (!info || info->id != group->cgroup_id)) retire(*std::exchange(group, nullptr));
  if (!info) return nullptr;
  if (group == nullptr) {
    group = &add(own(parent), by_id_.contains(info->id) ? last_own_id_ + 1 : info->id, name, false);
    group->cgroup_id = info->id;
    found_.push_back(group->id);
    // A pod has its name by the time that it has a container.
    if (parent.job.is_pod()) learn_job_id(own(parent));
    if (group->job.is_pod()) learn_job_id(*group);
  }
  if (std::exchange(group->root_only, info->root_only) != info->root_only) save(*group);
  return group;
}

const Group& GroupTree::remember(const Group& parent, const std::string& name, host::CgroupInfo seen) {
  if (!parent.gone) follow(parent, name);
  for (auto child = parent.children.lower_bound(Group::Key{true, name, 0});
       child != parent.children.end() && (*child)->name == name; ++child) {
    if ((*child)->cgroup_id == seen.id) return **child;
  }
  // Cgroup v1 can rename one.
  if (const Group* renamed = by_id(seen.id); renamed != nullptr && renamed->parent == &parent) return *renamed;
  Group& group = add(own(parent), by_id_.contains(seen.id) ? last_own_id_ + 1 : seen.id, name, false);
  group.cgroup_id = seen.id;
  group.root_only = seen.root_only;
  retire(group);
  return group;
}

const Group* GroupTree::find(std::string_view path) {
  const Group& group = nearest(path);
  return group.path == path ? &group : nullptr;
}

const Group& GroupTree::nearest(std::string_view path) {
  const Group* group = &root_;
  std::size_t depth = 0;
  for (const std::string_view name : split(path, "/")) {
    if (++depth > kMaxDepth || name == "." || name == "..") break;
    const Group* child = follow(*group, std::string(name));
    if (child == nullptr) break;
    group = child;
  }
  return *group;
}

std::vector<const Group*> GroupTree::find_runs(std::string_view id) const {
  const std::string name = policy::run_group_name(id);
  std::vector<const Group*> found;
  for (auto run = runs_.lower_bound({false, name, 0}); run != runs_.end() && std::get<1>(*run) == name; ++run) {
    found.push_back(by_id_.at(std::get<2>(*run)));
  }
  return found;
}

const Group& GroupTree::enter_runs(const Group& cgroup, std::string_view chain, uid_t user) {
  Group* group = &own(cgroup);
  for (const policy::Run& run : policy::parse_run_chain(chain)) {
    const std::string name = policy::run_group_name(run.id);
    Group* child = live_child(*group, name, true);
    if (child == nullptr) {
      child = &add(*group, last_own_id_ + 1, name, true);
      child->overrides.push_back({.limits = run.limits});
    }
    group = child;
    if (group->contexts == 0) set_idle(*group, user);
  }
  return *group;
}

// Moves the run to the end of that user's idle runs, or takes it off the list.
void GroupTree::set_idle(const Group& run, std::optional<uid_t> user) {
  if (const auto place = idle_run_places_.extract(run.id))
    idle_runs_[place.mapped().first].erase(place.mapped().second);
  if (!user || run.gone) return;
  std::list<std::uint64_t>& idle = idle_runs_[*user];
  idle_run_places_[run.id] = {*user, idle.insert(idle.end(), run.id)};
  while (is_restored_ && idle.size() > kMaxIdleRuns) retire(*by_id_.at(idle.front()));
}

void GroupTree::note_user(const Group& group, uid_t user, WallTime first) {
  bool below_is_run = true;
  for (Group* each = &own(group); each != nullptr; each = each->parent) {
    bool changed = each->users.insert(user).second;
    if (!each->is_run() && std::exchange(below_is_run, false)) changed |= !std::exchange(each->used_directly, true);
    if (!each->started && !each->gone && !each->is_run() && (!each->preset.empty() || each->used_directly)) {
      each->first_cpus = cgroups_.cpus(each->path);
    }
    if (!each->started) each->started = first;
    learn_job_id(*each);
    if (changed || !each->is_saved) {
      each->is_saved = true;
      save(*each);
    }
  }
}

void GroupTree::context_opened(const Group& group, uid_t user) {
  note_user(group, user, clock_());
  for (Group* each = &own(group); each != nullptr; each = each->parent) {
    if (each->is_run()) set_idle(*each, std::nullopt);
    ++each->contexts;
  }
}

void GroupTree::context_closed(const Group& group) {
  for (Group* each = &own(group); each != nullptr; each = each->parent) {
    if (--each->contexts != 0) continue;
    if (each->is_run()) set_idle(*each, each->owner().value_or(0));
    check_finished(*each);
  }
}

void GroupTree::set_rulebook(std::shared_ptr<const Rulebook> rulebook) {
  rulebook_ = std::move(rulebook);
  ++rulebook_number_;
}

void GroupTree::set_overrides(const Group& group, std::vector<policy::Rule> overrides) {
  own(group).overrides = std::move(overrides);
  keep_saved(group);
  save(group);
}

const policy::Matcher::State& GroupTree::matches_of(const Group& group) const {
  if (group.matched_under != rulebook_number_ && !group.is_run()) {
    const policy::Matcher& matcher = rulebook_->matcher();
    const Group* parent = group.parent;
    group.matches = parent == nullptr
                        ? matcher.root()
                        : matcher.step(matches_of(*parent), group.name, parent->made_by_root && parent->root_only);
    group.matched_under = rulebook_number_;
  }
  return group.matches;
}

bool GroupTree::may_match(const Group& parent, std::string_view name) const {
  return !rulebook_->matcher().step(matches_of(parent), name, parent.made_by_root && parent.root_only).empty();
}

// The count is kept once the group has been used, so that its limits stay as they were when its cgroup has gone.
std::function<Count()> GroupTree::cpu_counter(const Group& group) const {
  return [this, &group] {
    if (group.cpus) return *group.cpus;
    const Count cpus = cgroups_.cpus(group.path);
    if (group.started) group.cpus = cpus;
    return cpus;
  };
}

GroupRules GroupTree::rules_of(const Group& group) const {
  return {group, *rulebook_, matches_of(group), cpu_counter(group)};
}

GroupRules GroupTree::rules_under(const Rulebook& rulebook, const Group& group) const {
  std::vector<const Group*> path;
  for (const Group* each = &group; each->parent != nullptr; each = each->parent) path.push_back(each);
  policy::Matcher::State state = group.is_run() ? policy::Matcher::State() : rulebook.matcher().root();
  for (auto each = path.rbegin(); each != path.rend(); ++each) {
    state = rulebook.matcher().step(state, (*each)->name, (*each)->made_by_root);
  }
  return {group, rulebook, state, [this, &group] { return group.cpus ? *group.cpus : cgroups_.cpus(group.path); }};
}

bool GroupTree::recount_cpus(const Group& group) {
  if (!group.cpus || group.gone) return false;
  const Count cpus = cgroups_.cpus(group.path);
  if (cpus == *group.cpus) return false;
  // A cgroup that has gone unnoticed shows the cpuset of an ancestor.
  const Group* cgroup = &group;
  while (cgroup->is_run()) cgroup = cgroup->parent;
  const auto info = cgroups_.info(cgroup->path);
  if (cgroup != &root_ && (!info || info->id != cgroup->cgroup_id)) return false;
  group.cpus = cpus;
  save(group);
  return true;
}

void GroupTree::keep_saved(const Group& group) {
  for (Group* each = &own(group); each != nullptr && !std::exchange(each->is_saved, true); each = each->parent)
    save(*each);
}

void GroupTree::save(const Group& group) {
  if (!group.is_saved) return;
  store::SavedGroup saved{.id = group.id,
                          .cgroup_id = group.cgroup_id,
                          .parent = group.parent == nullptr ? 0 : group.parent->id,
                          .name = group.name,
                          .is_run = group.is_run(),
                          .gone = group.gone,
                          .root_only = group.root_only,
                          .used_directly = group.used_directly,
                          .job = group.job.id,
                          .users = group.users,
                          .started = group.started,
                          .cpus = group.cpus,
                          .facts = group.facts,
                          .first_cpus = group.first_cpus,
                          .ended = group.ended};
  for (const policy::Rule& rule : group.overrides)
    saved.overrides.push_back({rule.device, rule.limits, rule.may_use_reserve == true});
  state_.put(saved);
}

// Its parent first. The depth ends a loop of parents in a damaged file.
Group* GroupTree::restore_group(const store::SavedState& saved, std::uint64_t id, std::size_t depth) {
  const auto known = by_id_.find(id);
  if (known != by_id_.end() && known->second->is_saved) return known->second;
  const auto found = saved.groups.find(id);
  if (found == saved.groups.end() || depth > kMaxDepth + policy::kMaxRunDepth) return nullptr;
  const store::SavedGroup& record = found->second;
  Group* group = &root_;
  if (id != root_.id) {
    Group* parent = restore_group(saved, record.parent, depth + 1);
    if (parent == nullptr) return nullptr;
    const bool gone = record.gone || parent->gone;
    if (Group* older = gone ? nullptr : live_child(*parent, record.name, record.is_run)) retire(*older);
    group = &add(*parent, id, record.name, record.is_run);
    if (gone) retire(*group);
  }
  group->cgroup_id = record.cgroup_id;
  group->root_only = record.root_only;
  group->used_directly = record.used_directly;
  if (!record.job.empty()) group->job.id = record.job;
  group->users = record.users;
  group->started = record.started;
  group->cpus = record.cpus;
  group->first_cpus = record.first_cpus;
  group->ended = record.ended;
  if (record.facts != model::JobFacts{}) set_facts(*group, record.facts);
  for (const store::SavedOverride& each : record.overrides) {
    group->overrides.push_back(
        {.cgroup = group->is_run() ? "" : group->path, .device = each.device, .limits = each.limits});
    if (each.opens_reserve) group->overrides.back().may_use_reserve = true;
  }
  if (group->is_run()) set_idle(*group, group->owner().value_or(0));
  group->is_saved = true;
  save(*group);
  return group;
}

void GroupTree::retire(Group& group) {
  if (std::exchange(group.gone, true)) return;
  for (const auto& child : group.children) retire(*child);
  jobs_.erase(group.id);
  // It keeps only as much of its part as it still holds.
  if (group.contexts != 0 && group.part_holder() == &group) relabelled_.push_back(group.id);
  if (group.is_run()) set_idle(group, std::nullopt);
  save(group);
  check_finished(group);
}

void GroupTree::check_finished(const Group& group) {
  if (is_finished(group)) finished_.push_back(group.id);
}

// A group may have changed, or been destroyed, since it was listed.
const Group* GroupTree::take_first(std::deque<std::uint64_t>& ids, bool (*is_wanted)(const Group&)) const {
  while (!ids.empty()) {
    const Group* group = by_id(ids.front());
    ids.pop_front();
    if (group != nullptr && is_wanted(*group)) return group;
  }
  return nullptr;
}

const Group* GroupTree::take_found() {
  return take_first(found_, [](const Group& group) { return !group.gone; });
}

const Group* GroupTree::take_relabelled() {
  return take_first(relabelled_, [](const Group& /*any*/) { return true; });
}

const Group* GroupTree::first_finished() {
  const Group* group = take_first(finished_, is_finished);
  if (group != nullptr) finished_.push_front(group->id);
  return group;
}

WallTime GroupTree::fix_end(const Group& group) {
  const WallTime ended = group.ended.value_or(group.ending ? group.ending->time : clock_());
  own(group).ended = ended;
  save(group);
  state_.flush();
  return ended;
}

// A cgroup that was renamed, and has been used again, may have taken the id.
void GroupTree::drop_saved(std::uint64_t id) {
  if (const Group* group = by_id(id); group == nullptr || !group->is_saved) state_.drop_group(id);
}

void GroupTree::destroy(const Group& group) {
  Group& parent = *group.parent;
  runs_.erase(group.key());
  by_id_.erase(group.id);
  parent.children.erase(parent.children.find(group.key()));
  check_finished(parent);
}

}  // namespace rdmacg::daemon
