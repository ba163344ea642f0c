// The policy as a typed value, and what it comes to for one cgroup on one device.
#pragma once

#include <memory>

#include "policy/labels.h"
#include "policy/limit.h"

namespace rdmacg::policy {

inline constexpr const char* kDefaultPolicyPath = "/etc/rdmacg/policy.json";

enum class Mode { enforce, observe };
enum class OnLoss { allow, deny };
// The last two load the kernel meter. Under `kernel` it is a problem if that fails.
enum class MeterChoice { shim, kernel, automatic };

constexpr const char* name_of(Mode mode) { return mode == Mode::observe ? "observe" : "enforce"; }
constexpr const char* name_of(OnLoss loss) { return loss == OnLoss::deny ? "deny" : "allow"; }
constexpr const char* name_of(MeterChoice choice) {
  return choice == MeterChoice::shim ? "shim" : choice == MeterChoice::kernel ? "kernel" : "auto";
}

// The two resources that the kernel's own controller knows.
inline constexpr std::array kBackstopResources{Resource::hca_handle, Resource::hca_object};

struct Rule {
  std::string cgroup;
  std::string device = "*";
  Mode mode = Mode::enforce;  // in a Policy, the mode in force: the top-level mode is already applied
  LimitSet limits;
  LimitSet backstop;
  std::optional<Count> terminate_after;  // zero cancels an earlier rule's value
  std::string source;                    // "FILE:LINE", or the command that made it
  model::Match match;
  LimitSet may_request;
  std::optional<bool> may_use_reserve;
  bool is_request = false;  // its limits are what a job asks for, and the rules before it bound them
  bool is_assumed = false;  // a request that is unknown, and so is taken to be for all that it may

  [[nodiscard]] bool is_empty() const {
    return limits == LimitSet{} && backstop == LimitSet{} && may_request == LimitSet{} && !terminate_after &&
           !may_use_reserve;
  }
  // Whether what it comes to depends on more than a cgroup's path and cpuset.
  [[nodiscard]] bool needs_job_facts() const;
  [[nodiscard]] bool counts_gpus() const;
};

// An entry of "devices".
struct DeviceRule {
  std::string device = "*";
  PerResource<std::optional<Count>> capacity;
  std::string source;
  LimitSet reserve;
  LimitSet guarantee;
  PerResource<bool> observes;    // that guarantee refuses nothing
  std::string guarantee_source;  // only once entries have been merged

  bool operator==(const DeviceRule&) const = default;
};

// "other" and hca_object are sums, and no table.
constexpr bool can_have_capacity(Resource resource) {
  return resource != Resource::other && resource != Resource::hca_object;
}

inline LimitSet of_every_table(const Limit& share) {
  LimitSet limits;
  for (const Resource resource : kResources)
    limits[resource] = can_have_capacity(resource) ? std::optional(share) : std::nullopt;
  return limits;
}

struct File {
  std::string path;
  std::optional<Mode> mode;
  std::optional<OnLoss> on_daemon_loss;
  std::optional<std::string> cgroup_hierarchy;
  std::vector<Rule> rules;
  std::optional<bool> unsafe_backstops;  // does nothing, but counts in the fingerprint
  std::optional<MeterChoice> meter;
  std::vector<DeviceRule> devices;
  std::optional<Count> node_cpus;
  std::optional<Count> node_gpus;
};

struct Policy {
  std::vector<File> files;

  // Of these settings, the last file that has one decides.
  [[nodiscard]] Mode mode() const { return last(&File::mode).value_or(Mode::enforce); }
  [[nodiscard]] OnLoss on_daemon_loss() const { return last(&File::on_daemon_loss).value_or(OnLoss::allow); }
  [[nodiscard]] std::string cgroup_hierarchy() const { return last(&File::cgroup_hierarchy).value_or("auto"); }
  [[nodiscard]] bool unsafe_backstops() const { return last(&File::unsafe_backstops).value_or(false); }
  [[nodiscard]] MeterChoice meter() const { return last(&File::meter).value_or(MeterChoice::automatic); }
  [[nodiscard]] std::optional<Count> node_cpus() const { return last(&File::node_cpus); }
  [[nodiscard]] std::optional<Count> node_gpus() const { return last(&File::node_gpus); }

  // The rules of all files, in order.
  [[nodiscard]] std::vector<const Rule*> rules() const;
  [[nodiscard]] std::vector<DeviceRule> devices() const;
  // Whether any entry of "devices" has one. A guarantee that only observes counts too.
  [[nodiscard]] bool has_reserve() const;
  [[nodiscard]] bool has_guarantee() const;

  // One file that means the same, with every top-level setting written out.
  [[nodiscard]] File merged() const;

 private:
  template <typename T>
  [[nodiscard]] std::optional<T> last(std::optional<T> File::*setting) const {
    std::optional<T> value;
    for (const File& file : files) value = file.*setting ? file.*setting : value;
    return value;
  }
};

// 16 hex digits, the same in every build. Comments, spelling, line numbers and the division into files do not change
// it.
std::string fingerprint(const Policy& policy);

// What the entries that match the device come to. Each overrides earlier ones, key by key.
// Its source is that of the last one with a reserve. A guarantee that observes never overrides one that is enforced.
DeviceRule merge_for(const std::vector<DeviceRule>& entries, std::string_view device);

struct Setting {
  std::optional<Count> value;
  const Rule* rule = nullptr;  // the last rule that sets it
};

struct Settings {
  PerResource<Setting> enforced;
  PerResource<Setting> observed;
  PerResource<Setting> backstop;
  Setting terminate_after;
  PerResource<Setting> may_request;
  const Rule* may_use_reserve = nullptr;  // the rule that lets it
};

// What `rdmactl set CGROUP all=max` makes.
Rule rescue_rule();
bool is_rescue(const Rule& rule);

// The rules that apply to one cgroup.
struct RuleChain {
  std::vector<const Rule*> rules;     // in the order in which they override one another
  std::vector<const Rule*> doubtful;  // those of them that match on a label that is unknown
  std::vector<const Rule*> misfits;   // left out, because its labels do not fit
  std::shared_ptr<const Rule> request;
  Count gpus = 0;
};

// `named` are the policy's rules that name the cgroup, in order. A job's request follows those that fit, if any does.
RuleChain chain_for(const std::vector<const Rule*>& named, const model::JobFacts& facts, const model::JobName& job);

// `rules` are those that fit the cgroup and its labels, in order. Each overrides earlier ones of its own mode.
// Those that are also in `doubtful` may or may not fit, so they can only loosen what the others give.
Settings resolve(const std::vector<const Rule*>& rules, std::string_view device, const Sizes& sizes,
                 const std::vector<const Rule*>& doubtful = {});

}  // namespace rdmacg::policy
