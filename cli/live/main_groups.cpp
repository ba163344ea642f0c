#include "cli/live/main_groups.h"

#include "cli/common/groups.h"
#include "host/cgroups.h"

namespace rdmacg::cli {

MainGroups::MainGroups(const std::vector<model::GroupReport>& groups) {
  for (const model::GroupReport& group : groups) add(group);
}

void MainGroups::add(const model::GroupReport& group) {
  if (group.path != "/" && group.kind != model::GroupKind::run) {
    const auto parent = reasons_.find(host::parent_path(group.path));
    if (parent != reasons_.end() && parent->second == Reason::no_children) reasons_.erase(parent);
  }
  bool has_limit = false;
  each_usage(group,
             [&](const std::string&, Resource, const model::Usage& usage) { has_limit |= usage.has_own_limit(); });
  if (has_limit || !group.preset.empty()) {
    reasons_[group.path] = Reason::own_settings;
  } else if (!is_part(group)) {
    reasons_[group.path] = Reason::no_children;
  }
  if (group.preset == "@container") containers_.insert(group.path);
}

bool MainGroups::is_part(const model::GroupReport& group) const {
  if (!group.job.empty()) return group.kind != model::GroupKind::job;
  for (std::string_view path = group.path; path != "/" && !containers_.empty();) {
    if (containers_.contains(path = host::parent_path(path))) return true;
  }
  return false;
}

}  // namespace rdmacg::cli
