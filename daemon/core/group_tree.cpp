#include "daemon/core/group_tree.h"

#include <sys/inotify.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

Group* child_named(const Group& parent, const std::string& name, bool is_run = false) {
  const auto found = parent.by_name.find(Group::key_for(name, is_run));
  return found == parent.by_name.end() ? nullptr : found->second;
}

std::size_t depth_of(const Group& group) { return group.parent == nullptr ? 0 : 1 + depth_of(*group.parent); }

}  // namespace

GroupTree::GroupTree(const host::Hierarchy& hierarchy, const Rulebook& rulebook)
    : hierarchy_(hierarchy), rulebook_(rulebook), inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  if (!inotify_) throw std::system_error(errno, std::generic_category(), "cannot watch cgroups");
  root_.path = "/";
  by_id_[root_.id] = &root_;
  rulebook_.match(root_);
}

Group* GroupTree::by_id(std::uint64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

Group& GroupTree::add(Group& parent, std::uint64_t id, const std::string& name, bool is_run) {
  Group& group = *parent.children.emplace_back(std::make_unique<Group>());
  group.id = id;
  group.parent = &parent;
  group.name = name;
  group.path = host::child_path(parent.path, name);
  group.is_run = is_run;
  group.made_by_root = parent.made_by_root && parent.root_only;
  rulebook_.match(group);
  by_id_[id] = &group;
  return group;
}

// Asks the kernel each time, so a cgroup that was made again is never taken for its namesake.
Group* GroupTree::follow(Group& parent, const std::string& name) {
  const auto info = hierarchy_.info(host::child_path(parent.path, name));
  Group* known = child_named(parent, name);
  if (known != nullptr && (!info || info->id != known->id)) retire(*std::exchange(known, nullptr));
  if (!info) return nullptr;
  Group& group = known != nullptr ? *known : add(parent, info->id, name, false);
  group.root_only = info->root_only;
  if (known == nullptr) {
    parent.by_name[name] = &group;
    if (hooks_.settings_changed) hooks_.settings_changed(group);
    scan(group);
  }
  return &group;
}

void GroupTree::discover(Group& parent, const std::string& name) {
  const bool has_room = (parent.made_by_root && parent.root_only) || by_id_.size() < kMaxDiscovered;
  if (child_named(parent, name) != nullptr ||
      (has_room && depth_of(parent) < kMaxDepth && !rulebook_.step(parent, name).empty())) {
    follow(parent, name);
  }
}

// Watch first, then list, so that no child falls between the two.
void GroupTree::scan(Group& group) {
  watch(group);
  if (group.matches.empty()) return;
  for (const std::string& name : hierarchy_.children(group.path)) discover(group, name);
}

void GroupTree::watch(Group& group) {
  const std::uint32_t mask =
      IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR | (rulebook_.follows_files() ? IN_MODIFY : 0);
  group.watch = inotify_add_watch(inotify_.get(), hierarchy_.file(group.path).c_str(), mask);
  if (group.watch >= 0) {
    by_watch_[group.watch] = &group;
  } else if (static bool told = false; errno == ENOSPC && !std::exchange(told, true)) {
    log(LOG_WARNING, "out of inotify watches, so backstops and history may be late; raise fs.inotify.max_user_watches");
  }
}

Group* GroupTree::find(std::string_view path) {
  Group& group = nearest(path);
  return group.path == path ? &group : nullptr;
}

Group& GroupTree::nearest(std::string_view path) {
  Group* group = &root_;
  std::size_t depth = 0;
  for (const std::string_view name : split(path, "/")) {
    Group* child = ++depth > kMaxDepth || name == "." || name == ".." ? nullptr : follow(*group, std::string(name));
    if (child == nullptr) break;
    group = child;
  }
  return *group;
}

void GroupTree::learn_job_number(Group& group) const {
  if (group.job.id.empty() && !group.job.sluid.empty()) group.job.id = hierarchy_.slurm_job_number(group.path);
}

Group* GroupTree::find_job(std::string_view wanted) {
  Group* found = nullptr;
  root_.for_each([&](Group& group) {
    if (group.gone) return;
    learn_job_number(group);
    if (group.job.answers_to(wanted)) found = &group;
  });
  return found;
}

Group& GroupTree::enter_runs(Group& cgroup, std::string_view chain) {
  if (!chain.empty()) forget_old_runs(cgroup);
  Group* group = &cgroup;
  for (const policy::Run& run : policy::parse_run_chain(chain)) {
    const std::string name = policy::run_group_name(run.id);
    Group* child = child_named(*group, name, true);
    if (child == nullptr) {
      child = &restore(*group, last_run_id_ + 1, name, true, false);
      policy::Rule& rule = child->overrides.emplace_back();
      rule.limits = run.limits;
      rule.source = "rdmactl run --limit";
    }
    group = child;
    group->last_used = ++last_run_id_;
  }
  return *group;
}

void GroupTree::forget_old_runs(Group& cgroup) {
  std::vector<Group*> idle;
  for (const auto& child : cgroup.children) {
    if (!child->is_run) continue;
    child->for_each([&](Group& run) {
      if (!run.gone && run.contexts == 0) idle.push_back(&run);
    });
  }
  if (idle.size() < kMaxIdleRuns) return;
  std::ranges::sort(idle, std::greater(), &Group::last_used);
  std::for_each(idle.begin() + kMaxIdleRuns - 1, idle.end(), [&](Group* run) { retire(*run); });
}

Group& GroupTree::restore(Group& parent, std::uint64_t id, const std::string& name, bool is_run, bool gone) {
  if (is_run) last_run_id_ = std::max(last_run_id_, id);
  Group& group = add(parent, id, name, is_run);
  if (gone || parent.gone) {
    retire(group);
  } else {
    if (Group* namesake = child_named(parent, name, is_run)) retire(*namesake);
    parent.by_name[Group::key_for(name, is_run)] = &group;
  }
  return group;
}

ledger::Budget& GroupTree::budget(Group& group, const std::string& device) {
  if (const auto found = group.budgets.find(device); found != group.budgets.end()) return found->second;
  ledger::Budget* parent = group.parent == nullptr ? nullptr : &budget(*group.parent, device);
  ledger::Budget& made = group.budgets.try_emplace(device, parent).first->second;
  made.set_limits(rulebook_.limits(group, device));
  return made;
}

void GroupTree::sample() {
  for (auto& [device, budget] : root_.budgets) budget.sample();
}

void GroupTree::apply_limits(Group& group, bool& sampled) {
  for (auto& [device, budget] : group.budgets) {
    const ledger::Limits limits = rulebook_.limits(group, device);
    if (limits == budget.limits()) continue;
    if (!std::exchange(sampled, true)) sample();
    budget.set_limits(limits);
  }
  if (hooks_.settings_changed) hooks_.settings_changed(group);
}

void GroupTree::apply_rules(Group& top) {
  bool sampled = false;
  top.for_each([&](Group& group) {
    rulebook_.match(group);
    apply_limits(group, sampled);
  });
}

void GroupTree::recount_cpus(Group& group) {
  bool sampled = false;
  for (Group* each = &group; each != nullptr; each = each->parent) {
    if (each->counts_cpus && !each->gone) apply_limits(*each, sampled);
  }
}

void GroupTree::on_change(Group& group, std::uint32_t mask, const std::string& name) {
  if ((mask & IN_ISDIR) != 0) {
    if (!name.empty()) discover(group, name);
  } else if ((mask & IN_MODIFY) != 0 && (name == "cpuset.cpus" || name == "cgroup.subtree_control")) {
    apply_rules(group);
  }
}

void GroupTree::sync() {
  alignas(inotify_event) std::array<char, 16384> buffer;
  // A bounded amount at a time: users can make cgroups as fast as we read.
  for (int reads = 0; reads < 16; ++reads) {
    const ssize_t size = read(inotify_.get(), buffer.data(), buffer.size());
    if (size <= 0) return;
    for (const char* at = buffer.data(); at < buffer.data() + size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(at);
      at += sizeof *event + event->len;
      if ((event->mask & IN_Q_OVERFLOW) != 0) rescan();
      if (const auto group = by_watch_.find(event->wd); group != by_watch_.end()) {
        on_change(*group->second, event->mask, event->len == 0 ? "" : from_bytes(event->name));
      }
    }
  }
}

void GroupTree::rescan() {
  std::vector<Group*> known;
  root_.for_each([&](Group& group) { known.push_back(&group); });
  for (Group* group : known) {
    if (!group->gone && !group->is_run && group->parent != nullptr) follow(*group->parent, group->name);
    if (!group->gone && !group->is_run) scan(*group);
  }
}

void GroupTree::retire(Group& group) {
  if (child_named(*group.parent, group.name, group.is_run) == &group)
    group.parent->by_name.erase(Group::key_for(group.name, group.is_run));
  group.for_each([&](Group& each) {
    if (std::exchange(each.gone, true)) return;
    each.by_name.clear();
    retired_.push_back(each.id);
    // The kernel does not end the watch of a removed cgroup.
    if (const auto watch = by_watch_.find(each.watch); watch != by_watch_.end() && watch->second == &each) {
      inotify_rm_watch(inotify_.get(), each.watch);
      by_watch_.erase(watch);
    }
  });
}

void GroupTree::collect() {
  std::erase_if(retired_, [&](std::uint64_t id) {
    Group* group = by_id(id);
    if (group == nullptr || !group->gone) return true;
    if (group->contexts != 0) return false;
    group->for_each([&](Group& each) {
      if (hooks_.finished) hooks_.finished(each);
      if (by_id(each.id) == &each) by_id_.erase(each.id);
    });
    std::erase_if(group->parent->children, [&](const auto& child) { return child.get() == group; });
    return true;
  });
}

}  // namespace rdmacg::daemon
