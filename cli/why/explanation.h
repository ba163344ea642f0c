// Puts an event into plain words, ending with what to change.
#pragma once

#include "model/event.h"
#include "model/node_report.h"

namespace rdmacg::cli {

// What the advice depends on, beside the event.
struct Situation {
  model::MeterTraits meter;
  bool has_ended = false;                   // the event's job or cgroup
  bool is_raised = false;                   // the limit that it met, since then
  std::optional<Count> unassigned;          // of a guarantee now, if that is known
  bool is_for_root = true;                  // else it leaves out what only root can do
  std::vector<const model::Event*> others;  // that are told with it, so that one request can cover them all
};

struct Explanation {
  std::string cause;
  std::vector<std::string> advice;
};

Explanation explain(const model::Event& event, const Situation& situation);

}  // namespace rdmacg::cli
