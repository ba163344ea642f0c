#include "daemon/events/recorder.h"

#include "daemon/events/journal.h"

namespace rdmacg::daemon {

Recorder::Recorder(DeviceList& devices, TableWatch& tables, store::History& history)
    : history_(history),
      log_(wall_time,
           {.store = [&history](const model::Event& event) { history.put(event); },
            .announce =
                [this](const model::Event& event) {
                  write_to_journal(event);
                  std::erase_if(followers_, [&](const Follower& each) { return !each.tell(event); });
                },
            .replay = [&history](const model::Event& event) { history.put(event, store::History::As::replay); }}),
      diagnoses_(devices, tables, log_, [this] { tick_soon(); }),
      timer_(Source::timer([this] {
        if (const auto next = log_.tick()) timer_.fire_within(*next);
      })) {}

Recorder::~Recorder() {
  diagnoses_.finish_now();
  log_.announce_all();
}

void Recorder::tick_soon() { timer_.fire_within(std::chrono::seconds(1)); }

bool Recorder::record_repeat(const Failure& failure) {
  tick_soon();
  return log_.add_repeat(failure);
}

void Recorder::record(Failure failure, const std::vector<Holding>& holdings) {
  // A shim knows the name that the context's opener had.
  if (const auto process = failure.age.count() == 0 ? host::Process::open(failure.pid) : tl::make_unexpected("")) {
    failure.command = process->command();
  }
  log_.add(failure, event_of_breach(failure, holdings));
  tick_soon();
}

void Recorder::find_cause(Failure failure, const Group& group) {
  diagnoses_.add(std::move(failure), group);
  tick_soon();
}

void Recorder::when_stored(Source::Callback callback) {
  diagnoses_.when_done([this, callback = std::move(callback)] {
    log_.store_all();
    callback();
  });
}

void Recorder::when_on_disk(Source::Callback callback) {
  when_stored([this, callback = std::move(callback)] { history_.when_written(callback); });
}

void Recorder::follow(Follower follower) {
  log_.announce_all();
  std::erase_if(followers_, [](const Follower& each) { return !each.is_there(); });
  followers_.push_back(std::move(follower));
}

}  // namespace rdmacg::daemon
