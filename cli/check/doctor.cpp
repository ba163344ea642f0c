#include <dlfcn.h>
#include <sys/resource.h>

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/check/audit.h"
#include "cli/check/check.h"
#include "cli/check/self_test.h"
#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/output.h"
#include "cli/common/paths.h"
#include "cli/common/queries.h"
#include "cli/records/relay.h"
#include "host/cgroups.h"
#include "host/devices.h"
#include "policy/reader.h"
#include "policy/writer.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

// Below this, registering the buffers of an ordinary MPI job fails.
constexpr Count kLowMemlock = Count{1} << 30;

class Findings {
 public:
  explicit Findings(bool is_quiet) : is_quiet_(is_quiet) {}

  // Unlike ok(), it is shown under --quiet, so it must be the same on all healthy nodes with one policy.
  void note(const std::string& subject, const std::string& message) { list_.push_back({"ok", subject, message, ""}); }
  void ok(const std::string& subject, const std::string& message) {
    if (!is_quiet_) note(subject, message);
  }
  void warn(const std::string& subject, const std::string& message, const std::string& remedy) {
    list_.push_back({"warning", subject, message, remedy});
  }
  void problem(const std::string& subject, const std::string& message, const std::string& remedy) {
    list_.push_back({"problem", subject, message, remedy});
    healthy_ = false;
  }

  [[nodiscard]] bool healthy() const { return healthy_; }

  // contrib/slurm/health-check reads these lines.
  void print() const {
    for (const auto& [level, subject, message, remedy] : list_) {
      print_line(fmt::format("{:7} {:8} {}", level, subject, message));
      if (!remedy.empty()) print_line(fmt::format("{:17}to mend: {}", "", remedy));
    }
  }

  [[nodiscard]] Json json() const {
    Json findings = Json::array();
    for (const auto& [level, subject, message, remedy] : list_) {
      findings.push_back({{"level", level}, {"subject", subject}, {"message", message}, {"remedy", or_null(remedy)}});
    }
    return {{"ok", healthy_}, {"findings", std::move(findings)}};
  }

 private:
  struct Finding {
    const char* level;
    std::string subject;
    std::string message;
    std::string remedy;
  };

  bool is_quiet_;
  std::vector<Finding> list_;
  bool healthy_ = true;
};

void check_shim(Findings& findings, bool is_needed) {
  const std::string path = shim_path();
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) {
    findings.ok("shim", path + " loads");
  } else if (is_needed) {
    findings.problem("shim", dlerror(), "install the rdmacg-shim package");
  } else {
    findings.ok("shim", fmt::format("only rdmactl run needs it here, and cannot have it: {}", dlerror()));
  }
  const std::string preloaded = read_value("/etc/ld.so.preload");
  for (const std::string_view entry : split(preloaded, " \t\n:")) {
    if (contains(entry, "rdmacg") && entry.starts_with('/') && access(std::string(entry).c_str(), R_OK) != 0) {
      findings.problem("shim", fmt::format("/etc/ld.so.preload names {}, which is missing", entry),
                       "correct or remove that line");
    }
  }
}

// A site may keep them to a group on purpose.
void check_access(Findings& findings) {
  std::vector<std::string> nodes{"rdma_cm"};
  for (const host::DeviceNode& device : host::list_devices()) nodes.push_back(device.node);
  for (const std::string& node : nodes) {
    const std::optional<host::NodeAccess> access = host::access_to(node);
    if (!access || access->admits_all()) continue;
    const std::string message = fmt::format("/dev/infiniband/{} has mode {:o}, so only ", node, access->mode);
    if (access->admits_group() && access->group != 0) {
      findings.ok("access", fmt::format("{}group {} can open it", message, access->group));
    } else {
      findings.problem("access", message + user_name(access->owner) + " can open it",
                       "install the udev rules of rdma-core; for now, chmod 666 /dev/infiniband/" + node);
    }
  }
}

void check_devices(Findings& findings) {
  const auto names = device_names();
  if (names.empty()) {
    // Only a warning: one health check serves a whole cluster, and not every node has an adapter.
    findings.warn("devices", "there is no RDMA device", "if there should be, load its driver and ib_uverbs");
  } else {
    findings.ok("devices", join({names.begin(), names.end()}, ", "));
  }
}

// A ceiling is only a guess, so it never makes a problem.
void check_table(Findings& findings, const model::DeviceUse& device, Resource resource) {
  const model::TableUse& use = device.tables[resource];
  std::string message = table_text(device.name, resource, use);
  if (use.reserve != 0) message += fmt::format(", and jobs must leave {} free", amount_text(resource, use.reserve));
  if (!device.holders[resource].empty()) message += "; " + holder_text(resource, device.holders[resource].front());
  const char* remedy = "end the largest holders; rdmactl devices lists them";
  if (use.capacity && model::is_full(use.used, *use.capacity)) {
    findings.problem("tables", message, remedy);
  } else if (use.ceiling) {
    const bool is_near = model::is_nearly_full(use.used, *use.ceiling);
    findings.warn(
        "tables", message,
        fmt::format("{}if that is its real size, put this in the policy: {}", is_near ? remedy + std::string("; ") : "",
                    policy::capacity_line(device.name, resource, *use.ceiling)));
  } else {
    findings.warn("tables", message, remedy);
  }
}

void check_tables(Findings& findings) {
  for (const model::DeviceUse& device : device_uses()) {
    bool is_quiet = true;
    const Resource fullest = fullest_table(device);
    for (const Resource resource : kResources) {
      const model::TableUse& use = device.tables[resource];
      if (const std::string shortfall = shortfall_text(device, resource); !shortfall.empty())
        findings.warn("pool", shortfall, "wait until those holders end, or end them");
      else if (use.pool && !use.pool->is_observed && use.pool->size != 0 && use.pool->room() == 0)
        findings.warn("pool", pool_text(device, resource) + ", so jobs get only their parts",
                      "rdmactl why shows who has been refused");
      // A job that has the whole node may fill the table, and harms nobody.
      if (!use.ceiling && use.pool && !use.pool->is_observed && use.pool->shortfall() == 0) continue;
      if (!use.ceiling && !(use.capacity && model::is_nearly_full(use.used + use.reserve, *use.capacity))) continue;
      is_quiet = false;
      check_table(findings, device, resource);
    }
    if (is_quiet) findings.ok("tables", "at its fullest, " + table_text(device.name, fullest, device.tables[fullest]));
  }
}

void check_cgroups(Findings& findings, const std::string& setting) {
  const auto hierarchy = host::Hierarchy::find(setting);
  if (!hierarchy)
    return findings.problem("cgroups", hierarchy.error(),
                            "mount it, or name another as cgroup_hierarchy in the policy");
  findings.ok("cgroups", fmt::format("following {} at {}",
                                     hierarchy->is_unified() ? "cgroup v2" : "the v1 hierarchy " + hierarchy->name(),
                                     hierarchy->mount()));
  const auto older = host::Hierarchy::find("freezer");
  const auto is_schedulers = [](const std::string& name) {
    return std::ranges::any_of(std::array{"slurm", "pbs", "lsf", "kubepods"},
                               [&](const char* start) { return name.starts_with(start); });
  };
  if (hierarchy->is_unified() && older && std::ranges::any_of(list_folder(older->mount()), is_schedulers)) {
    findings.warn("cgroups", "this node also has cgroup v1, where a scheduler seems to keep its jobs",
                  R"(if it does, put "cgroup_hierarchy": "freezer" in the policy and restart rdmacgd)");
  }
}

// Jobs inherit slurmd's limit; without one, this shell's is the best guide, unless it is root's, which it does not
// bind.
void check_memlock(Findings& findings) {
  pid_t subject = 0;
  for (const std::string& name : list_folder("/proc")) {
    const auto pid = parse_number<pid_t>(name);
    if (pid && read_value(fmt::format("/proc/{}/comm", *pid)) == "slurmd") subject = *pid;
  }
  rlimit limit{};
  if (prlimit(subject, RLIMIT_MEMLOCK, nullptr, &limit) != 0) prlimit(subject = 0, RLIMIT_MEMLOCK, nullptr, &limit);
  const std::string message = fmt::format("RLIMIT_MEMLOCK of {} is {}", subject == 0 ? "this shell" : "slurmd",
                                          limit.rlim_cur == RLIM_INFINITY ? "unlimited" : format_bytes(limit.rlim_cur));
  if (limit.rlim_cur >= kLowMemlock || (subject == 0 && geteuid() == 0)) return findings.ok("memlock", message);
  findings.warn("memlock", message + ", so large registrations fail",
                subject == 0 ? "set memlock to unlimited in /etc/security/limits.conf"
                             : "set LimitMEMLOCK=infinity in slurmd.service");
}

void check_files(Findings& findings, const std::string& path, const Result<policy::Policy>& files,
                 const std::optional<model::Description>& daemon) {
  if (!files)
    return findings.problem("policy", files.error(),
                            getenv("KUBERNETES_SERVICE_HOST") != nullptr ? "correct it with helm upgrade"
                                                                         : "correct it, then rdmactl reload");
  const std::string summary = fmt::format("{} in {}", contents_of(*files), counted(files->files.size(), "file"));
  if (!daemon || daemon->policy_fingerprint == policy::fingerprint(*files)) {
    findings.ok("policy",
                files->files.empty() ? "there is no " + from_bytes(path) : summary + ", from " + from_bytes(path));
  } else {
    findings.warn(
        "policy", fmt::format("the files differ from the policy in force; they now have {}", summary),
        daemon->meter_wanted == policy::name_of(files->meter()) ? "rdmactl reload" : "systemctl restart rdmacgd");
  }
  for (const std::string& warning : policy_warnings(path, *files)) findings.warn("policy", warning, "");
}

const char* remedy_for(model::RuleProblem::Kind kind, const std::string& pattern) {
  using enum model::RuleProblem::Kind;
  if (kind == device) return "if one should, compare it with the names in rdma link";
  if (kind == share) return "give a count in place of the share";
  if (pattern == "@pod") return "check the label's spelling, and that the agent runs";
  return "see that Slurm loads the plugin, and under PrologFlags=RunInJob has our Prolog; qos takes Slurm 26.05. "
         "Else use rdmactl label";
}

// A preset, a glob or labels name jobs, and it is usual for none to be running. A glob's first name is there even so.
bool should_match_now(const model::RuleReport& rule, const std::string& hierarchy) {
  if (!rule.match.empty() || rule.cgroup.starts_with('@')) return false;
  if (!contains(rule.cgroup, "*")) return true;
  const std::string top = rule.cgroup.substr(0, rule.cgroup.find('/', 1));
  const auto found = host::Hierarchy::find(hierarchy);
  return found && !contains(top, "*") && !file_exists(found->mount() + to_bytes(top));
}

void check_rules(Findings& findings, const model::Description& daemon) {
  for (const model::RuleReport& rule : daemon.rules) {
    const std::string name = fmt::format("the rule for {} at {}", rule.cgroup, rule.source);
    if (rule.matches == 0 && should_match_now(rule, daemon.hierarchy)) {
      findings.warn("policy", name + " matches no cgroup now",
                    "if it should, compare it with a job's /proc/self/cgroup");
    }
    if (rule.problem)
      findings.warn("policy", fmt::format("{}: {}", name, rule.problem->message),
                    remedy_for(rule.problem->kind, rule.cgroup));
  }
}

void check_meter(Findings& findings, const model::Description& daemon) {
  if (!daemon.meter.is_enforcing) {
    const char* message =
        "the kernel meter counts every process, but this kernel takes no gate, so limits bind only processes with the "
        "shim";
    const char* remedy =
        "load the shim into jobs, as the Slurm plugin does, or boot a kernel with "
        "CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS";
    return daemon.meter_wanted == "kernel" ? findings.problem("meter", message, remedy)
                                           : findings.warn("meter", message, remedy);
  }
  if (daemon.meter.meters_every_process) {
    return findings.ok(
        "meter", "the kernel meter counts every process; " +
                     (daemon.meter_gates.empty() ? "no limit is enforced, so its gates are off"
                                                 : fmt::format("its {} gates enforce the limits", daemon.meter_gates)));
  }
  if (daemon.meter_problem.empty()) {
    return findings.ok("meter", R"(only processes with the shim are metered, because the policy has "meter": "shim")");
  }
  const std::string message =
      "only processes with the shim are metered, because the kernel meter is not running: " + daemon.meter_problem;
  const char* remedy = "see rdmacg-meter(7) and journalctl -t rdmacgd, then systemctl restart rdmacgd";
  daemon.meter_wanted == "kernel" ? findings.problem("meter", message, remedy)
                                  : findings.warn("meter", message, remedy);
}

std::optional<model::Description> check_daemon(Findings& findings) {
  try {
    model::Description daemon = describe_daemon();
    findings.ok("daemon", fmt::format("rdmacgd {} answers; mode {}, on_daemon_loss {}, {}", daemon.version, daemon.mode,
                                      daemon.on_daemon_loss, counted(daemon.contexts, "context")));
    if (daemon.version != kVersion) {
      findings.warn("daemon", fmt::format("rdmactl is {}", kVersion), "systemctl restart rdmacgd; jobs keep running");
    }
    findings.note("in-force", "the policy with the fingerprint " + daemon.policy_fingerprint);
    check_meter(findings, daemon);
    for (const auto& [subject, message, remedy] : daemon.troubles) findings.warn(subject, message, remedy);
    return daemon;
  } catch (const NoDaemon& error) {
    findings.problem("daemon", error.what(),
                     "systemctl enable --now rdmacgd; if it does not stay up, see journalctl -u rdmacgd");
    if (has_runtime_flag(kKernelMeterFlag) && !has_runtime_flag(kDisabledFlag)) {
      findings.ok("meter", "the kernel meter goes on counting and enforcing without the daemon");
    }
    return std::nullopt;
  }
}

}  // namespace

int doctor(CommandLine& line) {
  bool tests_itself = false;
  Filter filter;
  line.flag("--self-test", tests_itself, "Make a few objects, and check the counts and a refusal");
  add_device(line, filter).needs("--self-test");
  bool is_quiet = false;
  Sources sources;
  line.flag("-q,--quiet", is_quiet, "Only warnings, problems and the policy's fingerprint").excludes({"--self-test"});
  add_nodes(line, sources);
  line.parse({"rdmactl doctor", "rdmactl doctor --self-test", "rdmactl doctor -w 'node[1-500]'"});
  if (sources.nodes)
    return relay(line, sources, Relayed::question,
                 std::vector<std::string>(is_quiet || tests_itself ? 0 : 1, "--quiet"));
  if (tests_itself) return self_test(filter, line.wants_json());

  Findings findings(is_quiet);
  const std::optional<model::Description> daemon = check_daemon(findings);
  // Only a warning, or a health check would drain every node that it was done on.
  if (daemon ? daemon->is_disabled : has_runtime_flag(kDisabledFlag)) {
    findings.warn("limits", "limits are disabled, so nothing is refused", "rdmactl enable");
  }
  check_shim(findings, !daemon || !daemon->meter.limits_every_process());
  check_devices(findings);
  check_access(findings);
  if (daemon) check_tables(findings);
  const std::string path = daemon ? to_bytes(daemon->policy) : policy::kDefaultPolicyPath;
  const auto files = policy::load(path, policy::IfMissing::go_on);
  check_cgroups(findings, daemon ? daemon->hierarchy : files ? files->cgroup_hierarchy() : "auto");
  check_memlock(findings);
  check_files(findings, path, files, daemon);
  if (daemon) check_rules(findings, *daemon);
  if (daemon && geteuid() == 0) {
    for (const auto& [finding, remedy] : audit_lines(quick_audit())) findings.warn("audit", finding, remedy);
  }
  line.wants_json() ? print_json(findings.json()) : findings.print();
  return findings.healthy() ? 0 : kExitProblem;
}

}  // namespace rdmacg::cli
