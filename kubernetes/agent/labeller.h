// Keeps the daemon told of this node's pods.
#pragma once

#include <deque>
#include <set>

#include "kubernetes/agent/event_poster.h"
#include "kubernetes/agent/pod.h"

namespace rdmacg::agent {

// A pod can claim another's UID, but not its name too.
inline std::string key_of(const model::JobName& pod) { return pod.sluid + " " + pod.id; }

class Labeller {
 public:
  explicit Labeller(EventPoster& events) : events_(events) {}

  void change(const Pod& pod);
  void remove(const Pod& pod);
  // By key_of. Any other pod has gone unseen.
  void keep_only(const std::set<std::string>& keys);
  // For a daemon that has just started, and may have lost its state.
  void tell_all_again();

  [[noreturn]] void run();

 private:
  struct Known {
    Pod pod;
    bool is_told = false;
    bool is_spooled = false;  // it waits in the runtime folder, and need not be written there again
  };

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
