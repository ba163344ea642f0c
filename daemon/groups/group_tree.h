// The groups, and the rules that apply to them. It calls nobody: what changes is listed for the caller to take.
#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "daemon/groups/cgroup_source.h"
#include "daemon/groups/group_rules.h"
#include "daemon/groups/known_jobs.h"

namespace rdmacg::daemon {

class GroupTree {
 public:
  // A process further down is charged to its ancestor at this depth.
  static constexpr std::size_t kMaxDepth = 64;
  // Runs with no open context are kept for their report, the latest so many of each user.
  static constexpr std::size_t kMaxIdleRuns = 4096;

  // It starts with the saved groups. Whether their cgroups are still there is for follow() to find out.
  GroupTree(const CgroupSource& cgroups, store::StateLog& state, std::function<WallTime()> clock,
            std::shared_ptr<const Rulebook> rulebook, const store::SavedState& saved);

  [[nodiscard]] const Group& root() const { return root_; }
  [[nodiscard]] const Group* by_id(std::uint64_t id) const;
  [[nodiscard]] std::size_t size() const { return by_id_.size(); }
  // The child that is a cgroup of that name and has not gone, or null.
  [[nodiscard]] static const Group* child_named(const Group& parent, std::string_view name);

  // These ask the kernel each time, so a cgroup that was made again is never taken for the old one.
  // Null if there is no such cgroup now.
  const Group* follow(const Group& parent, const std::string& name);
  const Group* find(std::string_view path);
  // The cgroup, or its nearest ancestor that still exists.
  const Group& nearest(std::string_view path);

  // A cgroup that the kernel meter has seen. If it has been removed since, the group is one that has gone.
  const Group& remember(const Group& parent, const std::string& name, host::CgroupInfo seen);

  // Several only for a name such as 4_*, or of pods.
  std::vector<const Group*> find_jobs(std::string_view wanted);
  // A run has a group in each cgroup that it reached.
  [[nodiscard]] std::vector<const Group*> find_runs(std::string_view id) const;
  // Makes the groups of a run chain, and returns the innermost.
  const Group& enter_runs(const Group& cgroup, std::string_view chain, uid_t user);

  // The user has opened a context there, and the group's first was opened no later than `first`.
  void note_user(const Group& group, uid_t user, WallTime first);
  // The same, and the group stays until the context has closed.
  void context_opened(const Group& group, uid_t user);
  void context_closed(const Group& group);
  static void note_ending(const Group& group, Ending ending) {
    own(group).ending = std::make_shared<Ending>(std::move(ending));
  }

  [[nodiscard]] const std::shared_ptr<const Rulebook>& rulebook() const { return rulebook_; }
  // Every group's limits may have changed then. They are not listed: the caller walks the tree.
  void set_rulebook(std::shared_ptr<const Rulebook> rulebook);
  void set_overrides(const Group& group, std::vector<policy::Rule> overrides);
  // Of a job, for its cgroups of now and to come; or of one cgroup. They return whether anything has changed.
  Result<bool> label_job(const model::LabelChange& change);
  bool label(const Group& group, const model::JobFacts& given);
  [[nodiscard]] const KnownJobs& known_jobs() const { return known_jobs_; }
  // Whether any group has had such a label since the daemon started.
  [[nodiscard]] bool has_seen_label(const std::string& key) const { return label_keys_.contains(key); }

  // While it is, no meter refuses anything. The caller walks the tree.
  [[nodiscard]] bool is_disabled() const { return is_disabled_; }
  void set_disabled(bool is_disabled) { is_disabled_ = is_disabled; }

  [[nodiscard]] GroupRules rules_of(const Group& group) const;
  // What they would be under another policy. That must outlive them.
  [[nodiscard]] GroupRules rules_under(const Rulebook& rulebook, const Group& group) const;
  // Whether a rule or a preset can match something below it; or below or at that child.
  [[nodiscard]] bool may_match_below(const Group& group) const { return !matches_of(group).empty(); }
  [[nodiscard]] bool may_match(const Group& parent, std::string_view name) const;
  // Reads its cpuset again, if a limit has depended on that. True if it has changed.
  bool recount_cpus(const Group& group);

  [[nodiscard]] policy::NodeSize node_size() const { return cgroups_.node_size().under(rulebook_->policy()); }
  [[nodiscard]] policy::NodeSize found_node_size() const { return cgroups_.node_size(); }
  // How much of the node it has been given. It is 0 unless it can have a part.
  [[nodiscard]] Count weight_of(const Group& group) const { return weight_under(*rulebook_, group); }
  [[nodiscard]] Count weight_under(const Rulebook& rulebook, const Group& group) const;

  // Puts the group in the state log now and whenever it changes, for someone with a record that refers to it.
  void keep_saved(const Group& group);

  // Each returns one group at a time, and null when there are no more.
  // A cgroup that has been found:
  const Group* take_found();
  // A group whose labels or request have changed, and with them perhaps its limits and those below:
  const Group* take_relabelled();
  // A group that has gone and has no contexts, after all its children. It stays the first until destroy().
  const Group* first_finished();
  [[nodiscard]] bool has_news() const { return !found_.empty() || !finished_.empty() || !relabelled_.empty(); }
  // Chooses the end for its record, and saves that at once. A record that is made again is then known for a repeat.
  WallTime fix_end(const Group& group);
  // It stays in the state log until drop_saved(), so that a daemon which is killed before then makes its record again.
  void destroy(const Group& group);
  void drop_saved(std::uint64_t id);

 private:
  Group& add(Group& parent, std::uint64_t id, const std::string& name, bool is_run);
  Group* restore_group(const store::SavedState& saved, std::uint64_t id, std::size_t depth);
  void retire(Group& group);
  void check_finished(const Group& group);
  const Group* take_first(std::deque<std::uint64_t>& ids, bool (*is_wanted)(const Group&)) const;
  void learn_job_id(Group& group);
  std::vector<const Group*> jobs_meant_by(const model::LabelChange& change);
  void take_facts_of_job(Group& group);
  void set_facts(Group& group, const model::JobFacts& facts);
  [[nodiscard]] std::function<Count()> cpu_counter(const Group& group) const;
  void set_idle(const Group& run, std::optional<uid_t> user);
  void save(const Group& group);
  [[nodiscard]] const policy::Matcher::State& matches_of(const Group& group) const;

  // Every group is ours; others only ever see them as const.
  static Group& own(const Group& group) { return const_cast<Group&>(group); }

  const CgroupSource& cgroups_;
  store::StateLog& state_;
  std::function<WallTime()> clock_;
  std::shared_ptr<const Rulebook> rulebook_;
  std::uint32_t rulebook_number_ = 1;
  bool is_disabled_;
  KnownJobs known_jobs_;
  std::set<std::string> label_keys_;
  Group root_;
  std::unordered_map<std::uint64_t, Group*> by_id_;
  std::map<std::uint64_t, Group*> jobs_;
  std::set<Group::Key> runs_;
  std::map<uid_t, std::list<std::uint64_t>> idle_runs_;  // the oldest first
  std::unordered_map<std::uint64_t, std::pair<uid_t, std::list<std::uint64_t>::iterator>> idle_run_places_;
  std::uint64_t last_own_id_ = std::uint64_t{1} << 62;  // far from the kernel's ids
  bool is_restored_ = false;
  std::deque<std::uint64_t> found_;
  std::deque<std::uint64_t> finished_;
  std::deque<std::uint64_t> relabelled_;
};

}  // namespace rdmacg::daemon
