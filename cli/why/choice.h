// Chooses the events that tell the most.
#pragma once

#include "cli/common/filter.h"
#include "cli/records/job_index.h"
#include "cli/why/explained_event.h"

namespace rdmacg::cli {

inline constexpr std::size_t kExplained = 5;
inline constexpr std::size_t kSearched = 1000;

// The newest few of the best ranks, and always the latest real failure. Takes them oldest first, and returns them so,
// but with the harmless ones last.
std::vector<model::Event> most_telling(std::vector<model::Event> events);

// An id that has come round again means its latest job. `jobs` has the records of that id.
void drop_earlier_jobs(JobIndex& jobs, std::vector<model::Event>& events);

// Whether it is of a kind that a program may get over: a trial, or a connection that it can try again.
bool may_be_overcome(const model::Event& event);
// Whether its job has gone on to connect, or to end well.
bool is_overcome(const model::Event& event, const model::Connections& connections);

std::string no_record_of(const Filter& filter);
std::string no_failure_of(const Filter& filter);

}  // namespace rdmacg::cli
