// audit and doctor.
#include <dlfcn.h>
#include <sys/resource.h>

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/shim_path.h"
#include "host/devices.h"
#include "host/rdma_controller.h"
#include "policy/reader.h"

namespace rdmacg::cli {
namespace {

// Below this, registering the buffers of an ordinary MPI job fails.
constexpr Count kLowMemlock = Count{1} << 30;

class Findings {
 public:
  void ok(const char* subject, const std::string& message) { add("ok", subject, message, ""); }
  void warn(const char* subject, const std::string& message, const std::string& remedy) {
    add("warning", subject, message, remedy);
  }
  void problem(const char* subject, const std::string& message, const std::string& remedy) {
    add("problem", subject, message, remedy);
    healthy_ = false;
  }

  [[nodiscard]] bool healthy() const { return healthy_; }
  [[nodiscard]] const Json& all() const { return list_; }

 private:
  void add(const char* level, const char* subject, const std::string& message, const std::string& remedy) {
    list_.push_back({{"level", level}, {"subject", subject}, {"message", message}, {"remedy", or_null(remedy)}});
  }

  Json list_ = Json::array();
  bool healthy_ = true;
};

struct AuditLine {
  std::string finding;
  const char* remedy;
};

std::vector<AuditLine> audit_lines(const Json& audit) {
  std::vector<AuditLine> lines;
  const auto process = [](const Json& entry) {
    return fmt::format("{}[{}]", text_field(entry, "command"), to_text(entry.at("pid")));
  };
  for (const Json& entry : audit.at("unmetered")) {
    lines.push_back({fmt::format("unmetered: {} of user {} in {} has {} open without the shim", process(entry),
                                 user_name(entry.at("uid")), text_field(entry, "cgroup"), text_field(entry, "device")),
                     "load the shim into it, or bound its cgroup with a backstop"});
  }
  for (const Json& entry : audit.at("mismatches")) {
    lines.push_back(
        {fmt::format("mismatch: {}{} has {} {} on {} by our count, and {} by the kernel's",
                     entry.at("pid").is_null() ? "" : fmt::format("process {} in ", to_text(entry.at("pid"))),
                     text_field(entry, "cgroup"), to_text(entry.at("counted")), text_field(entry, "resource"),
                     text_field(entry, "device"), to_text(entry.at("kernel"))),
         "look for an unmetered process there, or one that changed cgroup with a device open"});
  }
  for (const Json& entry : audit.at("unknown_commands")) {
    lines.push_back({fmt::format("unknown command: {} on {} was not charged for {}", process(entry),
                                 text_field(entry, "device"), text_field(entry, "description")),
                     "upgrade rdmacg, or report the command"});
  }
  for (const Json& entry : audit.at("backstop_problems")) {
    lines.push_back({fmt::format("no backstop: {}: {}", text_field(entry, "cgroup"), text_field(entry, "problem")),
                     "put the backstop on a cgroup further up"});
  }
  return lines;
}

void check_shim(Findings& findings) {
  const std::string path = shim_path();
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    findings.problem("shim", dlerror(), "install the rdmacg-shim package");
  } else {
    findings.ok("shim", path + " loads");
  }
  const std::string preloaded = read_value("/etc/ld.so.preload");
  for (const std::string_view entry : split(preloaded, " \t\n:")) {
    if (contains(entry, "rdmacg") && entry.starts_with('/') && access(std::string(entry).c_str(), R_OK) != 0) {
      findings.problem("shim", fmt::format("/etc/ld.so.preload names {}, which is missing", entry),
                       "correct or remove that line");
    }
  }
}

void check_devices(Findings& findings) {
  const auto names = host::Devices().names();
  if (names.empty()) {
    // Only a warning: one health check serves a whole cluster, and not every node has an adapter.
    findings.warn("devices", "there is no RDMA device", "if there should be, load its driver and ib_uverbs");
  } else {
    findings.ok("devices", join({names.begin(), names.end()}, ", "));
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
  if (hierarchy->is_unified() && host::Hierarchy::find("freezer")) {
    findings.warn("cgroups", "this node also has cgroup v1, where a scheduler may keep its jobs",
                  R"(if it does, put "cgroup_hierarchy": "freezer" in the policy and restart rdmacgd)");
  }
  if (!host::has_rdma_controller(*hierarchy) ||
      (hierarchy->is_unified() && !contains(read_value(hierarchy->file("/", "cgroup.controllers")), "rdma"))) {
    findings.warn("cgroups", "the kernel's rdma controller is not in that hierarchy, so a backstop cannot work",
                  "use cgroup v2 with CONFIG_CGROUP_RDMA");
  }
}

// Jobs inherit slurmd's limit; without one, this shell's is the best guide.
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
  if (limit.rlim_cur >= kLowMemlock) return findings.ok("memlock", message);
  findings.warn("memlock", message + ", so large registrations fail",
                subject == 0 ? "set memlock to unlimited in /etc/security/limits.conf"
                             : "set LimitMEMLOCK=infinity in slurmd.service");
}

void check_rules(Findings& findings, const Json& rules) {
  for (const Json& rule : rules) {
    const std::string name =
        fmt::format("the rule for {} at {}", text_field(rule, "cgroup"), text_field(rule, "source"));
    if (rule.at("matches") == 0)
      findings.warn("policy", name + " matches no cgroup now",
                    "if it should, compare it with a job's /proc/self/cgroup");
    if (!rule.at("problem").is_null())
      findings.warn("policy", fmt::format("{}: {}", name, text_field(rule, "problem")),
                    "name a device of this node, and a count in place of a share");
  }
}

Json check_daemon(Findings& findings) {
  try {
    Json daemon = call("Describe");
    const std::string version = daemon.at("version");
    findings.ok("daemon", fmt::format("rdmacgd {} answers; mode {}, on_daemon_loss {}, {} contexts", version,
                                      text_field(daemon, "mode"), text_field(daemon, "on_daemon_loss"),
                                      to_text(daemon.at("contexts"))));
    if (version != kVersion)
      findings.warn("daemon", fmt::format("rdmactl is {}", kVersion), "systemctl restart rdmacgd; jobs keep running");
    for (const Json& problem : daemon.at("problems"))
      findings.warn("storage", problem, "free some space, or move a damaged file away");
    return daemon;
  } catch (const NoDaemon& error) {
    findings.problem("daemon", error.what(),
                     "systemctl enable --now rdmacgd; if it does not stay up, see journalctl -u rdmacgd");
    return Json::object();
  }
}

}  // namespace

int audit(const Arguments& arguments) {
  const Json reply = call("Audit");
  const std::vector<AuditLine> lines = audit_lines(reply);
  if (arguments.json) {
    print_json(reply);
  } else {
    for (const AuditLine& line : lines) print_line(line.finding);
    if (lines.empty()) print_line("Every device context is metered, and no count differs from the kernel's.");
  }
  return lines.empty() ? 0 : kExitProblem;
}

int doctor(const Arguments& arguments) {
  Findings findings;
  const Json daemon = check_daemon(findings);
  check_shim(findings);
  check_devices(findings);
  const std::string path = to_bytes(daemon.value("policy", policy::kDefaultPolicyPath));
  auto policy = policy::load(path, policy::IfMissing::go_on);
  check_cgroups(findings, daemon.value("hierarchy", policy ? policy->cgroup_hierarchy() : "auto"));
  check_memlock(findings);
  if (policy) {
    findings.ok("policy", fmt::format("{} rules in {} files", policy->rules().size(), policy->files.size()));
  } else {
    findings.problem("policy", policy.error(), "correct it, or rdmacgd will not start again; then rdmactl reload");
  }
  check_rules(findings, daemon.value("rules", Json::array()));
  if (!daemon.empty() && geteuid() == 0) {
    for (const AuditLine& line : audit_lines(call("Audit", {{"quick", true}})))
      findings.warn("audit", line.finding, line.remedy);
  }

  if (arguments.json) print_json({{"ok", findings.healthy()}, {"findings", findings.all()}});
  for (const Json& finding : arguments.json ? Json::array() : findings.all()) {
    print_line(fmt::format("{:8}{:9}{}", text_field(finding, "level"), text_field(finding, "subject"),
                           text_field(finding, "message")));
    if (!finding.at("remedy").is_null()) print_line(fmt::format("{:17}to mend: {}", "", text_field(finding, "remedy")));
  }
  return findings.healthy() ? 0 : kExitProblem;
}

}  // namespace rdmacg::cli
