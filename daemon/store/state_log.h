// Keeps the saved state in state.jsonl. Records are appended, so that SIGKILL loses none that was flushed.
// The file lives in the runtime folder and means nothing after a reboot, so it is never synced to a disk.
// Only the place of each current line is kept in memory, and a rewrite copies the lines from the old file.
#pragma once

#include <functional>
#include <unordered_map>

#include "base/fd.h"
#include "daemon/store/state_format.h"
#include "model/node_report.h"

namespace rdmacg::store {

class StateLog {
 public:
  StateLog(std::string path, StateScope scope);

  // What the last daemon left, in the log or else in `handed_over`, which is removed. The owners must put
  // what they keep of it again. Nothing is written until the first rewrite().
  SavedState read(const std::string& handed_over);

  // A record that has not changed is skipped.
  void put(const SavedDevice& device) { put(device_lines_[device.id], line_of(device)); }
  void put(const SavedGroup& group) { put(group_lines_[{group.id, Kind::group, 0}], line_of(group)); }
  void put(const SavedBudget& budget) {
    put(group_lines_[{budget.group, Kind::budget, budget.device}], line_of(budget));
  }
  void put(const SavedTimeline& each) { put(group_lines_[{each.group, Kind::timeline, 0}], line_of(each)); }
  void put(const SavedAccount& account) { put(account_lines_[account.id], line_of(account)); }
  void put(const SavedJob& job) { put(job_lines_[job.id], line_of(job)); }

  // With its budgets and timeline.
  void drop_group(std::uint64_t id);
  void drop_account(std::uint64_t id);
  void drop_job(const std::string& id);

  // Appends what was put and dropped since the last call.
  void flush();
  // Replaces the file by one that has only the current records.
  void rewrite();
  // The same at another path, for the next daemon's read().
  void hand_over(const std::string& path) const;

  [[nodiscard]] std::vector<model::Trouble> troubles() const;

 private:
  enum class Kind : std::uint8_t { group, budget, timeline };

  // A place in the log, which is the first `stored_` bytes of the file and then `tail_`.
  struct Line {
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
    std::size_t hash = 0;
  };

  void put(Line& current, std::string_view line);
  // Visits the header and the current lines. One that somebody has overwritten comes blank.
  void each_line(const std::function<void(std::string_view)>& visit) const;
  // Returns the new file, open for appending.
  [[nodiscard]] Result<Fd> write_whole(const std::string& path) const;

  template <typename Self>
  static auto lines_in_order(Self& self);
  void note_loss(const std::string& path, std::string_view problem) const;

  std::string path_;
  StateScope scope_;
  // The current line of each record.
  std::map<std::uint32_t, Line> device_lines_;
  std::map<std::tuple<std::uint64_t, Kind, std::uint32_t>, Line> group_lines_;
  std::unordered_map<std::uint64_t, Line> account_lines_;
  std::map<std::string, Line> job_lines_;

  Fd file_;
  std::size_t stored_ = 0;
  std::string tail_;                                // what is not flushed; while the file cannot be written, everything
  std::size_t flushed_ = 0;                         // of the tail
  std::optional<std::size_t> bytes_until_rewrite_;  // empty before the first
  mutable std::string read_problem_;
  std::string write_problem_;
};

}  // namespace rdmacg::store
