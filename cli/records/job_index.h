// Tells which records are of one job: on each of its nodes, and after a requeue.
#pragma once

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
  struct Job {
    std::string key;  // its id; of another cgroup, its path and more
    const std::string* cluster = nullptr;
    uid_t uid = 0;  // root's helpers run in anybody's job, so 0 tells nothing
    WallTime started;
    WallTime ended;
  };

  std::uint32_t number_of(const model::Finished& record);
  // For an event in a job.
  std::uint32_t number_of(const model::Event& event);

  [[nodiscard]] std::size_t size() const { return jobs_.size(); }
  [[nodiscard]] const Job& operator[](std::uint32_t number) const { return jobs_[number]; }
  // Empty if none of its records tells.
  [[nodiscard]] std::string_view cluster_of(std::uint32_t number) const;
  // With its cluster in front, if there are several: "alpha/17".
  [[nodiscard]] std::string qualified(std::uint32_t number, const std::string& name) const;

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t job = 0;  // counted from 1
  };

  std::uint32_t place(Job job, const std::string& cluster);

  std::deque<Job> jobs_;
  std::vector<Slot> slots_{64};
  std::set<std::string> clusters_;
};

}  // namespace rdmacg::cli
