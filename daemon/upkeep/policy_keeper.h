// Reads and writes the policy files, on a thread, and puts what they say in force.
#pragma once

#include "daemon/io/worker.h"
#include "daemon/upkeep/policy_place.h"
#include "daemon/upkeep/upkeep.h"

namespace rdmacg::daemon {

struct LoadedPolicy {
  std::vector<policy::Source> sources;
  std::shared_ptr<const Rulebook> rulebook;
  std::string problem;  // with the files, so that this is not what they say
};

// If the files are bad, this is the last good policy. Failing that it has no rules, or for --policy is an error.
Result<LoadedPolicy> load_first_policy(const PolicyPlace& place);

// Where `set --save` writes.
std::string saved_limits_path(const PolicyPlace& place);

class PolicyKeeper {
 public:
  PolicyKeeper(PolicyPlace place, LoadedPolicy first, const host::Hierarchy& hierarchy, Upkeep& upkeep);

  [[nodiscard]] const PolicyPlace& place() const { return place_; }

  // All or nothing. Calls back when the new limits bind, and says whether the policy means something else now.
  void reload(std::function<void(Result<bool>)> done);
  // Calls back with what reload() would put in force, if the candidate were installed.
  void preview(std::optional<policy::Source> candidate,
               std::function<void(Result<std::shared_ptr<const Rulebook>>)> done);

  // `edit` runs on the thread, and says whether it changed the rules of the saved file. Only that file is
  // swapped in the running policy: edits to the others wait for a reload.
  struct EditError {
    std::string message;
    bool is_invalid;  // the file is, as opposed to the disk failing
  };
  using Edited = tl::expected<bool, EditError>;
  void edit_saved_limits(std::function<bool(std::vector<policy::Rule>&)> edit, std::function<void(Edited)> done);

  [[nodiscard]] std::vector<model::Trouble> troubles() const;

 private:
  using Change = tl::expected<std::shared_ptr<const Rulebook>, EditError>;  // null if there is none

  // These run on the thread.
  [[nodiscard]] Result<LoadedPolicy> read_loadable(const std::optional<policy::Source>& candidate = {}) const;
  Result<std::shared_ptr<const Rulebook>> read_all();
  Change rewrite_saved_limits(const std::function<bool(std::vector<policy::Rule>&)>& edit);
  void keep(std::vector<policy::Source> sources);

  const PolicyPlace place_;
  const std::string hierarchy_setting_;
  const std::string hierarchy_mount_;
  const policy::MeterChoice meter_;
  Upkeep& upkeep_;
  std::string start_problem_;
  std::vector<policy::Source> sources_;  // in force; only the thread uses them
  bool is_stopgap_ = false;              // they stand in for bad files, and are no good policy to keep
  Worker worker_;
};

}  // namespace rdmacg::daemon
