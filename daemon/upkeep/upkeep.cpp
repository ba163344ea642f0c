#include "daemon/upkeep/upkeep.h"

#include "daemon/upkeep/final_record.h"

namespace rdmacg::daemon {

Upkeep::Upkeep(CgroupSource& cgroups, int changes_fd, DeviceList& devices, GroupTree& tree, Meter& meter,
               Timelines& timelines, store::History& history)
    : cgroups_(cgroups),
      devices_(devices),
      tree_(tree),
      meter_(meter),
      timelines_(timelines),
      history_(history),
      discovery_(cgroups, tree),
      devices_version_(devices.version()),
      changes_(Source::on_io(changes_fd, EPOLLIN, [this] { work(); })),
      task_(Source::task([this] { work(); })),
      resume_(Source::timer([this] { work(); })),
      after_each_turn_([this] { look_for_work(); }) {
  discovery_.revisit(tree_.root(), Discovery::Depth::cgroups);
  task_.set_enabled(true);
}

Upkeep::~Upkeep() {
  for (const Clock::time_point end = Clock::now() + std::chrono::seconds(1); Clock::now() < end && step();) {
  }
}

void Upkeep::look_for_work() {
  if ((tree_.has_news() && !is_held_up_) || devices_.version() != devices_version_) task_.set_enabled(true);
}

void Upkeep::work() {
  bool has_more = true;
  for (const Slice slice; has_more && !slice.is_over();) {
    has_more = step();
    if (!discovery_.has_revisited_all()) continue;
    for (Source::Callback& done : std::exchange(awaiting_rules_, {})) awaiting_idle_.add(std::move(done));
  }
  // One of the two sources is enough. With both, this work would get two turns to a job's one.
  task_.set_enabled(has_more);
  changes_.set_enabled(!has_more);
  if (!has_more && !is_held_up_) awaiting_idle_.release();
}

// False if there was nothing to do.
bool Upkeep::step() {
  if (std::exchange(devices_version_, devices_.version()) != devices_.version()) {
    discovery_.revisit(tree_.root(), Discovery::Depth::limits);
  }
  while (const Group* group = tree_.take_relabelled()) discovery_.revisit(*group, Discovery::Depth::limits);
  if (finish_one()) return true;
  const Discovery::Step step = discovery_.step();
  if (step.changed != nullptr) {
    step.is_first_pass ? meter_.tighten_limits(*step.changed) : meter_.apply_limits(*step.changed);
  }
  return step.worked;
}

bool Upkeep::finish_one() {
  // Only news that is taken after a cgroup is known to have gone has all that happened in it.
  const Group* group = tree_.first_finished();
  meter_.take_news();
  if (group != nullptr && tree_.first_finished() != group) return true;  // it still holds a context
  is_held_up_ = history_.is_busy() || !meter_.has_all_counts() || (group != nullptr && !meter_.has_seen_end_of(*group));
  if (is_held_up_) resume_.fire_within(std::chrono::milliseconds(20));
  if (is_held_up_ || group == nullptr) return false;
  if (auto record = final_record(*group, tree_, devices_, meter_, timelines_)) {
    const auto as = record->ended < began_ ? store::History::As::replay : store::History::As::news;
    history_.put(std::move(*record), as);
  }
  timelines_.forget(*group);
  meter_.forget(*group);
  cgroups_.unwatch(group->id);
  const std::uint64_t id = group->id;
  tree_.destroy(*group);
  history_.when_written([this, id] { tree_.drop_saved(id); });
  return true;
}

void Upkeep::catch_up(Source::Callback done) {
  devices_.refresh();
  devices_.when_queried([this, done = std::move(done)] {
    meter_.catch_up([this, done] {
      awaiting_idle_.add(done);
      task_.set_enabled(true);
    });
  });
}

void Upkeep::apply_rulebook(std::shared_ptr<const Rulebook> rulebook, Source::Callback done) {
  devices_.set_rules(rulebook->policy().devices());
  tree_.set_rulebook(std::move(rulebook));
  discovery_.revisit(tree_.root(), Discovery::Depth::in_use);
  discovery_.revisit(tree_.root(), Discovery::Depth::cgroups);
  when_applied(std::move(done));
}

void Upkeep::apply_below(const Group& top) {
  discovery_.revisit(top, Discovery::Depth::limits);
  task_.set_enabled(true);
}

void Upkeep::when_applied(Source::Callback done) {
  awaiting_rules_.push_back(std::move(done));
  task_.set_enabled(true);
}

void Upkeep::apply_overrides(const Group& group, std::vector<policy::Rule> overrides) {
  tree_.set_overrides(group, std::move(overrides));
  meter_.apply_limits(group);
}

}  // namespace rdmacg::daemon
