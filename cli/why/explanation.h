// Puts an event into plain words, ending with what to change.
#pragma once

#include "model/event.h"
#include "model/node_report.h"

namespace rdmacg::cli {

// What the advice depends on, beside the event.
struct Situation {
  model::MeterTraits meter;
  bool has_ended = false;  // the event's job or cgroup
  std::optional<Count> may_request;
  bool is_raised = false;  // the limit that it met, since then
};

struct Explanation {
  std::string cause;
  std::vector<std::string> advice;
};

Explanation explain(const model::Event& event, const Situation& situation);

}  // namespace rdmacg::cli
