// Follows the pods of one node: a list, and then one watch after another.
#pragma once

#include <functional>
#include <set>

#include "kubernetes/agent/api.h"
#include "kubernetes/agent/pod.h"

namespace rdmacg::agent {

struct PodNews {
  std::function<void(const Pod&)> changed;
  std::function<void(const Pod&)> deleted;
  std::function<void(const std::set<std::string>& pods)> listed;  // by key_of; any other has gone unseen
};

// A pod can claim another's UID, but not its name too.
inline std::string key_of(const model::JobName& pod) { return pod.sluid + " " + pod.id; }

[[noreturn]] void watch_pods(const Api& api, const std::string& node, const PodNews& news);

}  // namespace rdmacg::agent
