#include "daemon/meters/main/main_meter.h"

#include "daemon/io/log.h"
#include "loader/retirement.h"

namespace rdmacg::daemon {
namespace {

constexpr const char* kNoDevice = "there is no RDMA device to try it on";

}  // namespace

MainMeter::MainMeter(const MeterParts& parts, store::StateLog& state, const store::SavedState& saved, Worker& worker,
                     Heartbeat& heartbeat)
    : parts_(parts),
      state_(state),
      choice_(parts.tree.rulebook()->policy().meter()),
      review_(Source::timer([this] { review(); })),
      after_each_turn_([this] {
        if (kernel_ && (kernel_->loaded().is_unloaded() || (kernel_->has_adopted_all() && !shim_->has_kernel_meter()) ||
                        (may_have_older_ && kernel_->has_scanned()))) {
          review_.fire_within({});
        }
      }) {
  start(heartbeat);
  const bool is_covered = kernel_ && (kernel_->has_adopted_all() || loader::has_older_meter(parts_.runtime_dir));
  shim_ = std::make_unique<ShimMeter>(parts, is_covered ? kernel_.get() : nullptr, state, saved, worker, heartbeat);
  if (lock_ && !kernel_) retire_older();
  has_unread_tables_ = !loader::list_saved_tables(parts_.runtime_dir).empty() || awaits_older();
  if (has_unread_tables_) review_.fire_within({});
}

bool MainMeter::awaits_older() const {
  return kernel_ && may_have_older_ && loader::has_older_meter(parts_.runtime_dir);
}

void MainMeter::start(Heartbeat& heartbeat) {
  if (choice_ == policy::MeterChoice::shim) return unload_own_meter(parts_.runtime_dir);
  Result<Fd> lock = lock_kernel_meter();
  if (!lock) return set_absence(lock.error());
  lock_ = std::move(*lock);
  tried_with_ = parts_.devices.version();
  const bool is_loaded = Loaded::open().map(&Loaded::is_up_to_date).value_or(false);
  attach(is_loaded || parts_.devices.listed().empty() ? kNoDevice : have_meter_loaded([&] { heartbeat.beat(); }));
}

// Older programs stay in charge if this build's have failed.
void MainMeter::attach(const std::string& loaders_words) {
  Result<std::shared_ptr<const Loaded>> loaded = Loaded::open();
  if (!loaded) return set_absence(loaders_words);
  if (!(*loaded)->is_up_to_date()) log(LOG_WARNING, "the older kernel meter goes on, since " + loaders_words);
  if (!kernel_) kernel_ = std::make_unique<KernelMeter>(std::move(*loaded), parts_);
  if (!std::exchange(absence_, "").empty()) log(LOG_NOTICE, "the kernel meter is running");
}

void MainMeter::set_absence(std::string reason) {
  if (reason == absence_) return;
  absence_ = std::move(reason);
  log(choice_ == policy::MeterChoice::kernel ? LOG_ERR : LOG_WARNING,
      "only processes with the shim are metered, because the kernel meter is not running: " + absence_);
}

// It can change the meter in charge, so no meter's call may be under way.
void MainMeter::review() {
  if (kernel_ && !kernel_->loaded().has_hooks()) detach();
  if (kernel_) shim_->keep(kernel_->drop_ended_devices());
  hand_over();
  load_if_due();
}

// The shim's limits hold until the kernel meter has every context.
void MainMeter::hand_over() {
  if (kernel_ && kernel_->has_adopted_all()) shim_->set_kernel_meter(kernel_.get());
  if (kernel_ && kernel_->has_scanned() && may_have_older_) retire_older();
  if (has_unread_tables_ && !awaits_older()) read_left_tables();
}

// It has enforced beside its successor until now. With no successor it goes too, since nobody could change its limits.
void MainMeter::retire_older() {
  may_have_older_ = false;
  if (const Result<> retired = loader::retire_older_meter(); !retired) log(LOG_ERR, retired.error());
}

void MainMeter::read_left_tables() {
  has_unread_tables_ = false;
  for (const std::string& path : loader::list_saved_tables(parts_.runtime_dir)) {
    const Result<std::shared_ptr<const Loaded>> saved = Loaded::open_saved(path);
    if (!saved) {
      log(LOG_ERR, saved.error());
      continue;
    }
    daemon::take_saved_tables(*saved, parts_, [this](const std::vector<LeftCounts>& left) {
      shim_->keep(left);
      state_.flush();
    });
    if (!kernel_) shim_->restart_totals();
    parts_.recorder.when_on_disk([path] { unlink(path.c_str()); });
  }
}

void MainMeter::detach() {
  const std::unique_ptr<KernelMeter> kernel = std::move(kernel_);
  shim_->keep(kernel->stop());
  shim_->set_kernel_meter(nullptr);
  shim_->restart_totals();
  if (kernel->loaded().is_unloaded()) lock_ = {};
  set_absence(lock_ ? "ib_uverbs was unloaded" : "it was unloaded, and stays so until rdmacgd is restarted");
  kernel->release_waiters();
}

// A failed load is tried again when the devices change.
void MainMeter::load_if_due() {
  if (!lock_ || is_loading_ || parts_.devices.listed().empty() || tried_with_ == parts_.devices.version()) return;
  tried_with_ = parts_.devices.version();
  if (kernel_ && kernel_->loaded().is_up_to_date()) return;
  is_loading_ = true;
  if (!loader_) loader_.emplace();
  loader_->post([] { return have_meter_loaded(); },
                [this](const std::string& words) {
                  is_loading_ = false;
                  if (kernel_ && !kernel_->loaded().has_hooks()) detach();
                  if (lock_) attach(words);
                  review();
                });
}

Meter& MainMeter::in_charge() const {
  if (kernel_) return *kernel_;
  return *shim_;
}

// A change of devices always reaches the root first.
void MainMeter::apply_limits(const Group& group) {
  if (group.parent == nullptr) review();
  if (kernel_) kernel_->apply_limits(group);
  shim_->apply_limits(group);
}

void MainMeter::tighten_limits(const Group& group) {
  if (kernel_) kernel_->tighten_limits(group);
  shim_->tighten_limits(group);
}

void MainMeter::forget(const Group& group) {
  if (kernel_) kernel_->forget(group);
  shim_->forget(group);
}

void MainMeter::take_news() {
  if (kernel_) kernel_->take_news();
}

void MainMeter::catch_up(Source::Callback done) {
  if (kernel_ && !kernel_->loaded().has_hooks()) review();  // ib_uverbs goes without a word, after its last device
  shim_->catch_up([this, done = std::move(done)] {
    if (!kernel_) return done();
    kernel_->catch_up([this, done] {
      hand_over();
      done();
    });
  });
}

void MainMeter::sample(const Group& top) {
  if (kernel_) kernel_->sample(top);
  shim_->sample(top);
}

std::optional<Counts> MainMeter::counts(const Group& group, const Device& device) const {
  std::optional<Counts> counts = shim_->counts(group, device);
  if (kernel_ && !group.is_run()) {
    const std::optional<Counts> live = kernel_->counts(group, device);
    if (!counts) return live;
    for (model::Usage& usage : counts->values) usage.current = 0;
    counts = joined(*counts, live.value_or(Counts()));
  }
  if (!counts) return counts;
  // Objects that outlived one meter, and that the next cannot see, are in neither's total.
  for (model::Usage& usage : counts->values) usage.created = std::max(usage.created.value_or(0), usage.peak);
  return counts;
}

void MainMeter::describe(model::Description& description) const {
  shim_->describe(description);
  if (kernel_) kernel_->describe(description);
  description.meter = traits();
  description.meter_wanted = policy::name_of(choice_);
  description.meter_problem = absence_;
  // Where the kernel meter only counts, doctor says this of every limit.
  if (!description.meter.meters_every_process && parts_.tree.rulebook()->enforces_reserve()) {
    description.troubles.push_back({"reserve", "the reserve binds only processes with the shim; any other can take it",
                                    R"(put "meter": "auto" in the policy, and restart rdmacgd)"});
  }
}

}  // namespace rdmacg::daemon
