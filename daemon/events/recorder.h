// Takes the meters' failures, gathers evidence while it is there, and sends the events to the history,
// the journal and whoever follows them.
#pragma once

#include "daemon/events/diagnosis.h"
#include "daemon/events/event_log.h"
#include "daemon/io/worker.h"
#include "daemon/store/history.h"
#include "host/cgroups.h"

namespace rdmacg::daemon {

class Recorder {
 public:
  // The worker is for questions that the kernel is slow to answer.
  Recorder(const host::Hierarchy& hierarchy, store::History& history, Worker& worker);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // A meter calls record_repeat() first. Only if that returns false need it list the holdings, for record().
  bool record_repeat(const Failure& failure);
  void record(Failure failure, std::vector<Holding> holdings);

  // The process has closed a context, so its repeats are unlikely to go on.
  void context_closed(uid_t uid, pid_t pid) { log_.announce(uid, pid); }

  // Calls back when the history has every event so far, with its cause and its latest count.
  void when_stored(Source::Callback callback);

  // `tell` gets each event from now on, with `count` the occurrences since it was last told, until it returns false.
  struct Follower {
    std::function<bool()> is_there;
    std::function<bool(const model::Event&)> tell;
  };
  void follow(Follower follower);

 private:
  // An event whose cause is still open.
  struct Case {
    std::int64_t id;
    Failure failure;
  };
  // One question about one table serves every case that comes up before the answer.
  struct Inquiry {
    std::vector<Case> cases;
    Evidence evidence;
  };

  void inquire_about_table(Case unexplained, Evidence evidence);
  void tick_soon();

  const host::Hierarchy& hierarchy_;
  Worker& worker_;
  EventLog log_;
  std::map<std::pair<std::string, Resource>, Inquiry> inquiries_;
  std::vector<Follower> followers_;
  Source timer_;
};

}  // namespace rdmacg::daemon
