// Finds out why the kernel rejected commands. Each is diagnosed before it merges with others, since one errno has
// many causes. What is slow to learn is asked on a thread, so no job waits for it.
#pragma once

#include "daemon/devices/table_watch.h"
#include "daemon/events/diagnosis.h"
#include "daemon/events/event_log.h"
#include "daemon/events/kernel_log.h"

namespace rdmacg::daemon {

// What the meter counts now, by the device's id.
using NodeCount = std::map<std::uint32_t, std::shared_ptr<const DeviceCount>>;

class DiagnosisQueue {
 public:
  // `on_logged` is called after some have gone into the log.
  DiagnosisQueue(DeviceList& devices, TableWatch& tables, EventLog& log, Source::Callback on_logged)
      : devices_(devices), tables_(tables), log_(log), on_logged_(std::move(on_logged)) {}

  // The meter is built later, and can report failures before this is called.
  void count_with(std::function<NodeCount()> count) { count_ = std::move(count); }

  void add(Failure failure, const Group& group);
  // Calls back when every failure so far is in the log.
  void when_done(Source::Callback callback);
  // Logs them with what is known, for a daemon that is stopping.
  void finish_now();

 private:
  // The failures of one process, with one errno and the same arguments.
  struct Case {
    Failure failure;
    Evidence evidence;
    Clock::time_point last;
    std::shared_ptr<const DeviceCount> count;
    std::optional<std::string> finding;  // empty until it has been diagnosed
    Clock::time_point expires = Clock::time_point::max();
  };
  using Cases = std::vector<std::shared_ptr<Case>>;
  using Key = std::tuple<uid_t, pid_t, std::uint64_t, std::uint32_t, Resource, int>;

  Cases& cases_like(const Failure& failure);
  bool add_repeat(const Cases& similar, const Failure& failure);
  std::shared_ptr<const DeviceCount> count_of(const Device& device);
  void start();
  void conclude(Case& each);

  DeviceList& devices_;
  TableWatch& tables_;
  EventLog& log_;
  Source::Callback on_logged_;
  KernelLog kernel_log_;
  std::function<NodeCount()> count_;
  NodeCount latest_count_;
  Clock::time_point counted_;
  std::map<Key, Cases> cases_;
  std::map<uid_t, std::size_t> per_user_;
  std::map<pid_t, Clock::time_point> lacking_doorbells_;
  Clock::time_point next_tidy_;
  Cases waiting_;
  Cases running_;
  std::vector<Source::Callback> waiters_;
  Source start_ = Source::timer([this] { devices_.when_queried([this] { start(); }); });
};

}  // namespace rdmacg::daemon
