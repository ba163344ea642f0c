// What ps, audit and doctor learn of a node.
#pragma once

#include <sys/types.h>

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "model/job_name.h"
#include "model/labels.h"
#include "protocol/resource.h"

namespace rdmacg::model {

struct ProcessReport {
  pid_t pid = 0;
  uid_t uid = 0;
  std::string command;
  std::string cgroup;
  JobName job;
  std::map<std::string, PerResource<Count>> devices;
};

// A process that has a device open, and that no limit of ours binds.
struct Unmetered {
  pid_t pid = 0;
  uid_t uid = 0;
  std::string command;
  std::string cgroup;
  std::string device;
  std::optional<std::string> missing_bind;  // it has the shim, but cannot see this folder of the daemon's
};

// Of a cgroup against its rdma.current, or of a process against the kernel's resource tracker.
struct Mismatch {
  std::string cgroup;
  std::optional<pid_t> pid;
  std::string device;
  Resource resource = Resource::other;
  Count counted = 0;
  Count kernel = 0;
};

struct UnknownCommand {
  pid_t pid = 0;
  std::string command;
  std::string device;
  std::string description;
};

struct AuditReport {
  std::vector<Unmetered> unmetered;
  std::vector<Mismatch> mismatches;
  std::vector<UnknownCommand> unknown_commands;
  std::vector<std::string> errors;  // what could not be checked
};

// Why a rule does less than it says.
struct RuleProblem {
  enum class Kind { label, device, share };

  Kind kind;
  std::string message;
};

struct RuleReport {
  std::string source;
  std::string cgroup;
  std::string device;
  bool observes = false;
  Count matches = 0;
  std::optional<RuleProblem> problem;
  Match match;
};

// Something wrong with the daemon's surroundings, which it is working around.
struct Trouble {
  std::string subject;  // one word, as doctor prints it
  std::string message;
  std::string remedy;
};

enum class MeterKind { shim, kernel };

constexpr const char* name_of(MeterKind kind) { return kind == MeterKind::kernel ? "kernel" : "shim"; }

constexpr const char* in_words(MeterKind kind) { return kind == MeterKind::kernel ? "kernel meter" : "shim's meter"; }

// What a meter can do. Decide by these facts; its kind is only to be printed.
struct MeterTraits {
  MeterKind kind = MeterKind::shim;
  bool meters_every_process = false;  // and not only those that load the shim
  bool counts_gpu_memory = false;     // in mr_mem, which else has only the host's
  bool is_enforcing = true;           // else it only counts, and limits bind the processes that load the shim

  [[nodiscard]] bool limits_every_process() const { return meters_every_process && is_enforcing; }
};

struct Description {
  std::string version;
  pid_t pid = 0;
  std::string policy;              // the main file's path
  std::string policy_fingerprint;  // of the policy in force
  std::string mode;
  std::string on_daemon_loss;
  std::string hierarchy;
  Count contexts = 0;
  Count shim_requests = 0;
  std::vector<RuleReport> rules;
  std::vector<Trouble> troubles;
  MeterTraits meter;                  // of the one in charge
  std::string meter_wanted = "shim";  // as the policy has it
  std::string meter_problem;          // why the kernel meter is wanted and not running
  std::string meter_gates;            // how its gates are attached; empty while they are not
  Count meter_overflows = 0;          // the times that one of its tables was full
  Count lost_records = 0;             // of those, jobs that ended while the daemon was away
  bool is_disabled = false;
  std::string host;
  Count cpus = 0;  // as they were found, whatever the policy says
  Count gpus = 0;
};

void to_json(nlohmann::json& json, const ProcessReport& report);
void from_json(const nlohmann::json& json, ProcessReport& report);
void to_json(nlohmann::json& json, const AuditReport& report);
void from_json(const nlohmann::json& json, AuditReport& report);
void to_json(nlohmann::json& json, const RuleReport& report);
void from_json(const nlohmann::json& json, RuleReport& report);
// As members of a larger object.
void to_json(nlohmann::json& json, const MeterTraits& meter);
void from_json(const nlohmann::json& json, MeterTraits& meter);
void to_json(nlohmann::json& json, const Description& description);
void from_json(const nlohmann::json& json, Description& description);

}  // namespace rdmacg::model
