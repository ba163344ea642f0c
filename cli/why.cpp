// Puts failed creates into plain words, each ending with what to change.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "policy/limit.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kExplained = 5;
constexpr std::size_t kSearched = 1000;
// This many repeats is a program that retries for ever.
constexpr Count kSpinning = 1000;

struct Explanation {
  std::string cause;
  std::vector<std::string> advice;
};

// For a command that the reader may paste.
std::string shell_word(const std::string& word) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./@:";
  if (word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

std::vector<std::string> middleware_advice(Resource resource) {
  switch (resource) {
    case Resource::mr:
    case Resource::hca_object:
      return {
          "Bound the registration cache. UCX: UCX_RCACHE_MAX_REGIONS (in older releases UCX_IB_RCACHE_MAX_REGIONS). "
          "libfabric: FI_MR_CACHE_MAX_COUNT."};
    case Resource::mr_mem:
      return {
          "Bound the registration cache. UCX: UCX_RCACHE_MAX_SIZE (in older releases UCX_IB_RCACHE_MAX_SIZE). "
          "libfabric: FI_MR_CACHE_MAX_SIZE."};
    case Resource::qp:
      return {"Use fewer queue pairs. UCX: UCX_TLS with ud or dc in place of rc. NCCL: NCCL_IB_QPS_PER_CONNECTION."};
    case Resource::hca_handle:
      return {"Open fewer devices. UCX: UCX_NET_DEVICES. NCCL: NCCL_IB_HCA."};
    default:
      return {};
  }
}

class Explainer {
 public:
  explicit Explainer(const Json& event)
      : event_(event),
        resource_(policy::parse_resource(text_field(event, "resource")).value_or(Resource::other)),
        device_(event.at("device")) {}

  [[nodiscard]] Explanation explain() const {
    const std::string cause = event_.at("cause");
    if (cause == "error") return other_error();
    Explanation result = cause == "kernel_limit"  ? kernel_limit()
                         : cause == "memlock"     ? memlock()
                         : cause == "device_full" ? full_table()
                                                  : own_limit(cause);
    for (std::string& line : middleware_advice(cause == "memlock" ? Resource::mr_mem : resource_))
      result.advice.push_back(std::move(line));
    return result;
  }

  [[nodiscard]] std::vector<std::string> holders() const {
    std::vector<std::string> lines;
    for (const Json& holder : event_.value("holders", Json::array())) {
      const std::string count = amount_text(resource_, holder.at("count"));
      const std::string job = text_field(holder, "job");
      lines.push_back(!holder.contains("pid")
                          ? count + " by another user"
                          : fmt::format("{} by {}{} of user {}, most of it in {}[{}]{}", count,
                                        job.empty() ? "" : "job " + job + " in ", text_field(holder, "cgroup"),
                                        user_name(holder.at("uid")), text_field(holder, "command"),
                                        to_text(holder.at("pid")),
                                        holder.value("metered", true) ? "" : ", which has no shim"));
    }
    return lines;
  }

 private:
  [[nodiscard]] std::string amount(const char* field) const { return amount_text(resource_, event_.at(field)); }

  [[nodiscard]] Explanation own_limit(const std::string& cause) const {
    const std::string group = event_.at("limit_cgroup");
    const std::string rule = text_field(event_, "rule");
    const std::string pattern = text_field(event_, "rule_cgroup");
    Explanation result;
    result.cause = fmt::format(
        "{}. {}{} may hold {} {} ({}) on {}; it held {} and {} more {} wanted. The limit comes from {}{}.",
        cause == "observed" ? "Nothing failed, but an observed rdmacg limit would have refused it"
                            : "An rdmacg limit refused it",
        group == text_field(event_, "cgroup") ? "" : "The ancestor ", group, amount("limit"), info_of(resource_).plural,
        key_of(resource_), device_, amount("held"), amount("amount"), event_.at("amount") == 1 ? "was" : "were", rule,
        pattern.empty() || rule.starts_with("rdmactl") ? "" : ", the rule for " + pattern);
    if (cause == "terminated") result.cause += " The process kept retrying, so terminate_after ended it.";
    if (pattern.empty()) {
      result.advice.push_back(fmt::format("Raise {} in the --limit of rdmactl run.", key_of(resource_)));
    } else if (cause != "observed") {
      result.advice.push_back(
          fmt::format("For this cgroup now, as root: rdmactl set {} {}=N", shell_word(group), key_of(resource_)));
    }
    if (!rule.starts_with("rdmactl"))
      result.advice.push_back(
          fmt::format("For good: raise \"{}\" at {}, then rdmactl reload.", key_of(resource_), rule));
    if (cause == "limit" && event_.at("total") >= kSpinning)
      result.advice.emplace_back("The program retries without end. A rule with terminate_after ends such a process.");
    return result;
  }

  [[nodiscard]] Explanation kernel_limit() const {
    const std::string key = event_.at("limit_key");
    const std::string rule = text_field(event_, "rule");
    return {
        fmt::format(
            "The kernel's rdma cgroup controller refused it. The rdma.max of {} allows {}={} on {}, and it held {}.",
            text_field(event_, "limit_cgroup"), key, to_text(event_.at("limit")), device_, to_text(event_.at("held"))),
        {rule.empty() ? fmt::format("Raise {} in that cgroup's rdma.max. rdmacg did not write it.", key)
                      : fmt::format("Raise {} in the \"backstop\" at {}, then rdmactl reload.", key, rule)}};
  }

  [[nodiscard]] Explanation memlock() const {
    const Count wanted = event_.at("amount");
    return {
        fmt::format(
            "The process {} its limit on locked memory. RLIMIT_MEMLOCK (ulimit -l) is {}, it had {} pinned, and {}.",
            wanted == 0 ? "most likely reached" : "reached", format_bytes(event_.at("limit")),
            format_bytes(event_.at("held")),
            wanted == 0 ? "a queue's buffers are pinned too" : format_bytes(wanted) + " more was wanted"),
        {"Raise it: ulimit -l unlimited; for logins, memlock in /etc/security/limits.conf; for a service, "
         "LimitMEMLOCK=infinity.",
         "Under Slurm: LimitMEMLOCK=infinity in slurmd.service, and PropagateResourceLimitsExcept=MEMLOCK in "
         "slurm.conf."}};
  }

  [[nodiscard]] Explanation full_table() const {
    return {fmt::format("The device's table is full. {} has room for {} {} ({}), and {} were taken.", device_,
                        amount("limit"), info_of(resource_).plural, key_of(resource_), amount("held")),
            {fmt::format("End the largest holder, or cap it: rdmactl set CGROUP {}=N", key_of(resource_)),
             fmt::format(R"(To prevent it, give each job a share in the policy: "limits": {{ "{}": "25%" }}.)",
                         key_of(resource_))}};
  }

  [[nodiscard]] Explanation other_error() const {
    const int error = event_.at("errno");
    const char* advice = error == EINVAL ? "Check the sizes and flags that the program asks for against ibv_devinfo -v."
                         : error == EOPNOTSUPP
                             ? "The device lacks this feature. Middleware tries such creates on purpose, and goes on."
                         : error == EFAULT ? "Check that the memory is mapped, and writable if the access flags say so."
                         : error == EIO    ? "The device was removed or reset. See rdma link."
                                           : "Check the node's free memory and the job's memory limit.";
    return {
        fmt::format(
            "Another error, from the kernel or the driver: {} (errno {}). No limit that rdmacg can see explains it.",
            text_field(event_, "error"), error),
        {advice, "The driver may have logged more: see dmesg."}};
  }

  const Json& event_;
  Resource resource_;
  std::string device_;
};

void print_explained(const Json& event) {
  const Count total = event.at("total");
  const std::string job = text_field(event, "job");
  print_line(fmt::format("{} {}[{}] in {}{}", local_time(event.at("last_time")), text_field(event, "command"),
                         to_text(event.at("pid")), job.empty() ? "" : "job " + job + ", ",
                         text_field(event, "cgroup")));
  print_line(fmt::format("  {}{}", text_field(event, "message"), total > 1 ? fmt::format(" ({} times)", total) : ""));
  print_line("  " + text_field(event, "explanation"));
  for (const std::string& holder : Explainer(event).holders()) print_line("  Held: " + holder);
  print_line("  What to change:");
  for (const Json& line : event.at("advice")) print_line("  - " + line.get<std::string>());
}

// Silence about a job that is not the caller's must not read as a clean bill of health.
void require_known(const Arguments& arguments) {
  if (arguments.pid || target_name(arguments).empty() ||
      !call("ListHistory", target_parameters(arguments)).at("history").empty())
    return;
  try {
    call("ListProcesses", target_parameters(arguments));
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.NotFound") throw;
    throw Failure(fmt::format("no record of {} that you may see on this node", target_name(arguments)));
  }
}

}  // namespace

int why(const Arguments& arguments) {
  // Real causes come before the errors that middleware provokes on purpose, and before observations.
  std::array<std::vector<Json>, 3> ranked;
  std::size_t searched = 0;
  each_record("ListEvents", "events", target_parameters(arguments), [&](Json& event) {
    const bool is_probe = event.at("cause") == "observed" || event.value("errno", 0) == EOPNOTSUPP;
    ranked.at(is_probe ? 2 : event.at("cause") == "error" ? 1 : 0).push_back(std::move(event));
    return ++searched < kSearched;
  });
  if (searched == 0) require_known(arguments);

  Json explained = Json::array();
  for (std::vector<Json>& rank : ranked) {
    // But the very latest failure is always among them.
    for (Json& event : rank) {
      const bool is_latest = &event == &rank.front() && &rank == &ranked[1] && !explained.empty() &&
                             event.at("id") > explained.front().at("id");
      if (explained.size() >= kExplained && !is_latest) break;
      const Explanation explanation = Explainer(event).explain();
      event["explanation"] = explanation.cause;
      event["advice"] = explanation.advice;
      explained.push_back(std::move(event));
    }
  }
  std::sort(explained.begin(), explained.end(),
            [](const Json& a, const Json& b) { return a.at("last_time") < b.at("last_time"); });
  if (arguments.json) {
    print_json({{"events", explained}});
    return 0;
  }

  if (searched == 0) {
    const std::string target = target_name(arguments);
    print_line(fmt::format("No failed create is on record{}. A program without the shim leaves none.",
                           target.empty() ? "" : " for " + target));
  }
  if (searched > explained.size())
    print_line(fmt::format("The latest {} of {} events; rdmactl events lists them all.", explained.size(), searched));
  for (const Json& event : explained) {
    if (&event != &explained.front() || searched > explained.size()) print_line("");
    print_explained(event);
  }
  return 0;
}

}  // namespace rdmacg::cli
