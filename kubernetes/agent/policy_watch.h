// Has the daemon reload when the kubelet has changed the policy's file.
#pragma once

#include "kubernetes/agent/event_poster.h"

namespace rdmacg::agent {

struct PolicyWatch {
  std::string file;
  std::string daemon_flag;  // without it the daemon is the node's own, and has a policy of its own
  model::JobName own_pod;   // which gets the Event about a bad policy
};

[[noreturn]] void watch_policy(const PolicyWatch& watch, EventPoster& events);

}  // namespace rdmacg::agent
