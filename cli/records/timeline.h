// Draws timelines, and reads leaks from them.
#pragma once

#include "model/event.h"
#include "model/group_report.h"

namespace rdmacg::cli {

// A job or cgroup from its start to its end, with its timeline.
struct Lifetime {
  model::GroupReport group;
  std::optional<WallTime> ended;  // empty while it runs
};

// The one that had that name at that time, if the caller may see it.
std::optional<Lifetime> lifetime_at(const std::string& job, const std::string& cgroup, WallTime time);

void print_timeline(const Lifetime& lifetime);

// Says so if its use rose as with a leak until `time`, when it was `held`.
std::optional<std::string> growth_line(const Lifetime& lifetime, const std::string& device, Resource resource,
                                       WallTime time, std::optional<Count> held);

}  // namespace rdmacg::cli
