// What rdmacg needs to know of a pod.
#pragma once

#include "base/json.h"
#include "model/job_name.h"
#include "protocol/resource.h"

namespace rdmacg::agent {

struct Pod {
  model::JobName name;  // with the UID that its cgroup has
  model::JobFacts facts;
  std::string bad_request;  // why its annotation is ignored
  bool has_started = false;
  Count failures = 0;  // of its containers
};

// The parser drops all other members, which are most of a pod.
bool is_needed_key(std::string_view key);

Pod pod_of(const Json& object);

}  // namespace rdmacg::agent
