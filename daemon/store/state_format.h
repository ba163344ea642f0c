// The lines of state.jsonl. After the header, each is one record, and replaces any earlier one about the same thing.
#pragma once

#include "daemon/store/saved_state.h"

namespace rdmacg::store {

// A state log holds for one boot and one cgroup hierarchy.
struct StateScope {
  std::string boot;
  std::string hierarchy;
};

std::string header_line(const StateScope& scope);
std::string line_of(const SavedDevice& device);
std::string line_of(const SavedGroup& group);
std::string line_of(const SavedBudget& budget);
std::string line_of(const SavedAccount& account);
std::string line_of(const SavedTimeline& timeline);
std::string line_of(const SavedJob& job);
std::string job_ended_line(const std::string& job);
std::string dropped_line(std::uint64_t group);
std::string ended_line(std::uint64_t account);

struct ParsedState {
  SavedState state;
  std::string problem;  // why some or all of the text could not be used
};

// Reads every format so far. The state of another scope is empty, and no problem.
ParsedState parse_state(std::string_view text, const StateScope& scope);

// The hierarchy that the state was saved for; empty if its first line is damaged.
std::string hierarchy_of_state(std::string_view text);

}  // namespace rdmacg::store
