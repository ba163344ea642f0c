// Tells which records are of one job: on each of its nodes, and after a requeue.
#pragma once

#include <tsl/robin_map.h>

#include <deque>
#include <set>

#include "model/event.h"
#include "model/group_report.h"

namespace rdmacg::cli {

// A job is its cluster and its id. Ids come round again, and a requeued job keeps its own. So one that comes with
// another owner, or after this long, is another job's.
inline constexpr std::chrono::days kLongestRequeue{7};

// Numbers jobs from 0 as they first appear. A cgroup that is no job gets a number too. There may be a million.
class JobIndex {
 public:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Job {
    std::string key;  // its id; of another cgroup, its path and more
    const std::string* cluster = nullptr;
    uid_t uid = 0;               // root's helpers run in anybody's job, so 0 tells nothing
    std::uint32_t next = kNone;  // whose key has the same hash
    WallTime started;
    WallTime ended;
  };

  // The default of one half would double the table's memory.
  JobIndex() { first_by_hash_.max_load_factor(0.9F); }

  std::uint32_t number_of(const model::Finished& record);
  // For an event in a job.
  std::uint32_t number_of(const model::Event& event);

  [[nodiscard]] const Job& operator[](std::uint32_t number) const { return jobs_[number]; }
  // Whether a later job of its cluster has had its id.
  [[nodiscard]] bool is_superseded(std::uint32_t number) const;
  // Empty if none of its records tells.
  [[nodiscard]] std::string_view cluster_of(std::uint32_t number) const;
  // With its cluster in front, if there are several: "alpha/17".
  [[nodiscard]] std::string qualified(std::uint32_t number, const std::string& name) const;

 private:
  std::uint32_t place(Job job, const std::string& cluster);

  std::deque<Job> jobs_;
  // With a million jobs, a std::unordered_map spends a quarter of a report's time on cache misses.
  tsl::robin_map<std::uint32_t, std::uint32_t> first_by_hash_;
  std::set<std::string> clusters_;
};

}  // namespace rdmacg::cli
