#include "daemon/core/backstop.h"

#include <algorithm>
#include <climits>

#include "base/files.h"
#include "base/text.h"
#include "daemon/io/log.h"
#include "host/rdma_controller.h"

namespace rdmacg::daemon {

Backstop::Backstop(const host::Hierarchy& hierarchy, const host::Devices& devices, const Rulebook& rulebook)
    : hierarchy_(hierarchy),
      devices_(devices),
      rulebook_(rulebook),
      has_controller_(host::has_rdma_controller(hierarchy)) {}

bool Backstop::has_backstop(const Group& group) const {
  return std::ranges::any_of(rulebook_.rules_of(group), [](const policy::Rule* rule) {
    return rule->mode == policy::Mode::enforce && rule->backstop != policy::LimitSet{};
  });
}

// Gives the cgroup an rdma.max, by enabling the controller on the way down to it.
Result<> Backstop::make_room(const Group& group) const {
  if (!has_controller_) return failure("the kernel's rdma controller is not in the {} hierarchy", hierarchy_.name());
  if (group.parent == nullptr) return failure("the root cgroup has no rdma.max");
  if (!hierarchy_.is_unified()) return {};
  const Group& parent = *group.parent;
  if (parent.parent != nullptr) {
    if (auto above = make_room(parent); !above) return above;
  }
  // A cgroup with a backstop of its own is one that jobs run in.
  return host::enable_rdma_below(hierarchy_, parent.path, has_backstop(parent));
}

bool Backstop::apply(Group& group) const {
  if (group.is_run || group.gone) return false;
  const std::string known_problem = std::exchange(group.backstop_problem, "");
  if (group.backstop.empty() && !has_backstop(group)) return false;

  bool wrote = false;
  for (const std::string& device : devices_.names()) {
    const policy::Settings settings = rulebook_.settings(group, device);
    std::string ours;
    std::string changes;
    for (const Resource resource : policy::kBackstopResources) {
      auto wanted = settings.backstop[resource].value;
      if (wanted) ours += fmt::format(" {}", key_of(resource));
      if (!wanted && !contains(group.backstop[device], key_of(resource))) continue;
      if (wanted >= Count{INT_MAX}) wanted.reset();
      if (host::read_rdma_value(hierarchy_, group.path, "rdma.max", device, resource) == wanted) continue;
      changes += fmt::format(" {}={}", key_of(resource), wanted ? std::to_string(*wanted) : "max");
    }
    const auto write = [&] { return write_value(hierarchy_.file(group.path, "rdma.max"), to_bytes(device) + changes); };
    if (const Result<> done = changes.empty() ? Result<>() : make_room(group).and_then(write); !done) {
      group.backstop_problem = done.error();
      continue;
    }
    wrote |= std::exchange(group.backstop[device], ours) != ours;
  }
  std::erase_if(group.backstop, [](const auto& entry) { return entry.second.empty(); });
  if (!group.backstop_problem.empty() && group.backstop_problem != known_problem && group.made_by_root &&
      hierarchy_.info(group.path)) {
    log(LOG_WARNING, fmt::format("no backstop for {}: {}", group.path, group.backstop_problem));
  }
  return wrote;
}

}  // namespace rdmacg::daemon
