// An event with its explanation, and how that is shown.
#pragma once

#include "base/json.h"
#include "cli/why/explanation.h"

namespace rdmacg::cli {

struct ExplainedEvent {
  model::Event event;
  Explanation explanation;
  std::vector<std::string> growth;  // of those whose use rose as with a leak
};

// For whoever runs this program. `events` must outlive it.
Situation situation_of(const model::MeterTraits& meter, const std::vector<model::Event>& events);

// For events of this node, whose daemon can tell more about their jobs and the largest holders.
std::vector<ExplainedEvent> explain_here(const std::vector<model::Event>& events, const Situation& situation);

// Each line stays only with the last event that has it.
void drop_repeated_advice(std::vector<ExplainedEvent>& list);

// A whole sentence.
std::string port_change_text(const model::PortChange& change);

// With all that a ticket needs.
void print_explained(const ExplainedEvent& explained);
void to_json(Json& json, const ExplainedEvent& explained);

}  // namespace rdmacg::cli
