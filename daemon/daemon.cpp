#include "daemon/daemon.h"

#include "base/files.h"
#include "daemon/groups/overrides.h"
#include "daemon/io/log.h"
#include "daemon/meters/node_count.h"
#include "daemon/old_backstops.h"
#include "daemon/step_notices.h"
#include "daemon/store/label_spool.h"

namespace rdmacg::daemon {
namespace {

// Release 0.1.0 kept what `set --save` made with the group as well as in the file, and that copy would outrank
// any edit of the file.
void drop_copies_of_saved_limits(GroupTree& tree, const std::string& saved_path) {
  const std::shared_ptr<const Rulebook> rulebook = tree.rulebook();
  for (const policy::File& file : rulebook->policy().files) {
    for (const policy::Rule& saved : file.rules) {
      const Group* group =
          file.path == saved_path && saved.mode == policy::Mode::enforce ? tree.find(saved.cgroup) : nullptr;
      if (group == nullptr) continue;
      std::vector<policy::Rule> overrides = group->overrides;
      for (const Resource resource : kResources) {
        ResourceSet one;
        one[resource] = true;
        erase_limits(overrides, one, [&](const policy::Rule& each) {
          return each.device == saved.device && each.limits[resource] == saved.limits[resource];
        });
      }
      tree.set_overrides(*group, std::move(overrides));
    }
  }
}

store::SavedState left_by_others(store::SavedState saved, const Options& options) {
  saved.spooled_labels = store::take_spooled_labels(options.runtime_dir);
  saved.is_disabled = was_left_disabled(options.runtime_dir, options.state_dir);
  return saved;
}

}  // namespace

Daemon::SavingStateLog::~SavingStateLog() { hand_over_to.empty() ? flush() : hand_over(hand_over_to); }

Daemon::Daemon(const Options& options, LoadedPolicy policy, host::Hierarchy hierarchy)
    : Daemon(options, std::move(policy), std::move(hierarchy), store::SavedState()) {}

Daemon::Daemon(const Options& options, LoadedPolicy policy, host::Hierarchy hierarchy, store::SavedState&& saved)
    : handed_over_state_(options.state_dir + "/state.jsonl"),
      hierarchy_(std::move(hierarchy)),
      runtime_(options.runtime_dir, options.state_dir),
      state_(runtime_.state_log_path(), {read_value("/proc/sys/kernel/random/boot_id"), hierarchy_.name()}),
      history_(options.state_dir + "/history.db", options.retention),
      devices_(state_, saved = left_by_others(state_.read(handed_over_state_), options),
               policy.rulebook->policy().devices(), options.state_dir),
      cgroups_(hierarchy_, options.pod_logs),
      tree_(cgroups_, state_, wall_time, policy.rulebook, saved),
      tables_(devices_, hierarchy_, options.state_dir),
      timelines_(tree_, state_, saved),
      recorder_(devices_, tables_, history_),
      controller_(hierarchy_),
      meter_({runtime_.path(), hierarchy_, devices_, tree_, controller_, recorder_}, state_, saved, kernel_worker_,
             runtime_.heartbeat()),
      upkeep_(cgroups_, cgroups_.fd(), devices_, tree_, meter_, timelines_, history_),
      sampler_(tree_, devices_, meter_, timelines_, tables_),
      reserves_(tree_, devices_, meter_, tables_, upkeep_),
      off_switch_(options.state_dir, tree_, upkeep_),
      policy_(options.policy_place(), std::move(policy), hierarchy_, upkeep_),
      control_({hierarchy_, devices_, tree_, meter_, controller_, tables_, timelines_, recorder_, history_, state_,
                upkeep_, policy_, reserves_, off_switch_, kernel_worker_, runtime_.path()}),
      // Whoever removes the folder gets a moment to finish.
      runtime_notices_(Source::on_io(runtime_.fd(), EPOLLIN,
                                     [this] {
                                       runtime_.clear_notices();
                                       runtime_check_.fire_within(std::chrono::milliseconds(100));
                                     })),
      runtime_check_(Source::timer([this] { check_runtime_folder(); })),
      flush_state_([this] { state_.flush(); }) {
  if (saved.is_from_first_release) drop_copies_of_saved_limits(tree_, saved_limits_path(policy_.place()));
  recorder_.count_with([this] { return count_node(meter_, tree_, devices_); });
  recorder_.follow(step_notices(runtime_.path()));
  // Before the rewrite, which forgets them. A device may have been renamed since.
  for (const Device* device : devices_.listed()) saved.devices[device->id].name = device->name;
  if (const Result<> lifted = take_back_old_backstops(hierarchy_, saved); !lifted)
    log(LOG_WARNING, lifted.error() + "; a backstop of an earlier release stays there until you write max");
  state_.rewrite();
  listen();
}

void Daemon::listen() {
  meter_.listen(runtime_.take_shim_socket());
  control_.listen(runtime_.take_control_socket());
}

void Daemon::check_runtime_folder() {
  if (runtime_.is_intact()) {
    off_switch_.follow_file();
    if (!file_exists(runtime_.state_log_path())) state_.rewrite();
    return meter_.write_flags();
  }
  if (const Result<> made = runtime_.make(); !made) {
    // Under systemd we may write in the folder but not make it. systemd does that at the next start.
    log(LOG_ERR, fmt::format("{} was removed, and {}; stopping, to be started again", runtime_.path(), made.error()));
    state_.hand_over_to = handed_over_state_;
    must_restart_ = true;
    return stop_loop();
  }
  log(LOG_WARNING, fmt::format("{} or a file in it was removed, and has been made again", runtime_.path()));
  state_.rewrite();
  meter_.write_flags();
  listen();
}

std::string Daemon::summary() const {
  model::Description meter;
  meter_.describe(meter);
  return fmt::format("{}, {}, {} adopted, cgroups in {}, {} meter", counted(tree_.rulebook()->rules().size(), "rule"),
                     counted(devices_.listed().size(), "device"), counted(meter.contexts, "context"),
                     hierarchy_.mount(), name_of(meter.meter.kind));
}

}  // namespace rdmacg::daemon
