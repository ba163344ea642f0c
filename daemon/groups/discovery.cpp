#include "daemon/groups/discovery.h"

#include <algorithm>

namespace rdmacg::daemon {

void Discovery::revisit(const Group& top, Depth depth) { revisits_.push_back({TreeWalk(tree_, top), depth}); }

// The kernel's changes come last. Users can make them without end, and the other work is then still done.
Discovery::Step Discovery::step() {
  if (const Group* group = tree_.take_found()) {
    watch_and_scan(*group);
    return {true, group};
  }
  if (!revisits_.empty()) {
    const bool is_first_pass = revisits_.front().depth == Depth::in_use;
    return {true, continue_revisit(), is_first_pass};
  }
  if (!scans_.empty()) {
    continue_scan();
    return {true};
  }
  const std::optional<CgroupChange> change = cgroups_.next_change();
  if (change) handle(*change);
  return {change.has_value()};
}

const Group* Discovery::continue_revisit() {
  Revisit& revisit = revisits_.front();
  const Group* group = revisit.walk.next();
  if (group == nullptr) {
    revisits_.pop_front();
    return nullptr;
  }
  if (revisit.depth == Depth::in_use && !group->started) {
    revisit.walk.skip_children();
    return nullptr;
  }
  if (revisit.depth == Depth::cgroups && !group->is_run()) {
    if (!group->gone && group->parent != nullptr) tree_.follow(*group->parent, group->name);
    if (!group->gone) watch_and_scan(*group);
  }
  tree_.recount_cpus(*group);
  return group;
}

// Watch first, then list, so that no child falls between the two.
void Discovery::watch_and_scan(const Group& group) {
  cgroups_.watch(group.id, group.path, tree_.rulebook()->follows_cpusets());
  if (tree_.may_match_below(group)) scans_.push_back({group.id, {}});
}

void Discovery::continue_scan() {
  Scan& scan = scans_.front();
  const Group* group = tree_.by_id(scan.group);
  if (group == nullptr || group->gone) return scans_.pop_front();
  if (!scan.listing) scan.listing = cgroups_.list_children(group->path);
  const std::optional<std::string> name = scan.listing();
  if (!name) return scans_.pop_front();
  if (GroupTree::child_named(*group, *name) == nullptr) discover(*group, *name);
}

void Discovery::discover(const Group& parent, const std::string& name) {
  const bool has_room = (parent.made_by_root && parent.root_only) || tree_.size() < kMaxUserGroups;
  const bool is_too_deep = std::ranges::count(parent.path, '/') >= std::ptrdiff_t{GroupTree::kMaxDepth};
  if (has_room && !is_too_deep && tree_.may_match(parent, name)) tree_.follow(parent, name);
}

void Discovery::handle(const CgroupChange& change) {
  const Group* group = tree_.by_id(change.cgroup);
  if (group == nullptr || group->gone) return;
  switch (change.kind) {
    case CgroupChange::Kind::child:
      if (change.name.empty()) break;
      if (GroupTree::child_named(*group, change.name) != nullptr) {
        tree_.follow(*group, change.name);
      } else {
        discover(*group, change.name);
      }
      break;
    case CgroupChange::Kind::cpuset:
      revisit(*group, Depth::limits);
      break;
    case CgroupChange::Kind::lost:
      revisit(tree_.root(), Depth::cgroups);
      break;
  }
}

}  // namespace rdmacg::daemon
