// Takes the meter's failures, and sends their events to the history, the journal and whoever follows them.
#pragma once

#include "daemon/events/diagnosis_queue.h"
#include "daemon/store/history.h"

namespace rdmacg::daemon {

class Recorder {
 public:
  Recorder(DeviceList& devices, TableWatch& tables, store::History& history);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  void count_with(std::function<NodeCount()> count) { diagnoses_.count_with(std::move(count)); }

  // For a failure with a breach, a meter calls record_repeat() first. Only if that returns false need it list the
  // holdings below the limit, for record().
  bool record_repeat(const Failure& failure);
  void record(Failure failure, const std::vector<Holding>& holdings);
  // For any other, whose cause is still to be found.
  void find_cause(Failure failure, const Group& group);

  // The process has closed a context, so its repeats are unlikely to go on.
  void context_closed(uid_t uid, pid_t pid) { log_.announce(uid, pid); }

  // Calls back when the history has every event so far, with its cause and its latest count.
  void when_stored(Source::Callback callback);
  // The same, once those and every finished group so far would outlast this daemon.
  void when_on_disk(Source::Callback callback);

  // `tell` gets each event from now on, with `count` the occurrences since it was last told, until it returns false.
  struct Follower {
    std::function<bool()> is_there;
    std::function<bool(const model::Event&)> tell;
  };
  void follow(Follower follower);

 private:
  void tick_soon();

  store::History& history_;
  EventLog log_;
  DiagnosisQueue diagnoses_;
  std::vector<Follower> followers_;
  Source timer_;
};

}  // namespace rdmacg::daemon
