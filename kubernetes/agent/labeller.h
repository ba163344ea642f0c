// Keeps the daemon told of this node's pods.
#pragma once

#include <deque>

#include "kubernetes/agent/event_poster.h"
#include "kubernetes/agent/pod_watch.h"

namespace rdmacg::agent {

class Labeller {
 public:
  explicit Labeller(EventPoster& events) : events_(events) {}

  // What the watch is to call.
  PodNews news();
  // For a daemon that has just started, and may have lost its state.
  void tell_all_again();

  [[noreturn]] void run();

 private:
  struct Known {
    Pod pod;
    bool is_told = false;
    bool is_spooled = false;  // it waits in the runtime folder, and need not be written there again
  };

  void change(const Pod& pod);
  void end(const std::string& key);
  // False if no daemon has taken it.
  bool tell(const Pod& pod);

  EventPoster& events_;
  std::mutex mutex_;
  std::condition_variable news_;
  std::map<std::string, Known> pods_;  // by key_of
  std::deque<model::JobName> ended_;
};

}  // namespace rdmacg::agent
