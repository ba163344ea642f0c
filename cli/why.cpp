// Puts failed creates into plain words, each ending with what to change.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"

namespace rdmacg::cli {
namespace {

using model::Cause;
using model::Event;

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

std::vector<std::string> holder_lines(const Event& event) {
  if (!event.holders || !event.breach) return {};
  std::vector<std::string> lines;
  Count named = 0;
  for (const model::Holder& holder : *event.holders) {
    named += holder.count;
    const std::string count = amount_text(event.resource, holder.count);
    const auto& who = holder.identity;
    lines.push_back(!who ? count + " by another user"
                         : fmt::format("{} by {}{} of user {}, most of it in {}[{}]{}", count,
                                       who->job.empty() ? "" : "job " + who->job + " in ", who->cgroup,
                                       user_name(who->uid), who->command, who->pid,
                                       who->metered ? "" : ", which has no shim"));
  }
  if (event.cause == Cause::limit && lines.size() < model::kListedHolders && named < event.breach->held) {
    lines.push_back(amount_text(event.resource, event.breach->held - named) +
                    " by processes that rdmacg looked for too late to name");
  }
  return lines;
}

std::string backstop_advice(const char* key, const model::LimitOrigin& origin) {
  return fmt::format("Raise {} in the \"backstop\" at {}, then rdmactl reload.", key, origin.source);
}

Explanation own_limit(const Event& event, const model::Breach& breach) {
  using Kind = model::LimitOrigin::Kind;
  const char* key = key_of(event.resource);
  const std::string group = breach.cgroup.value_or(event.cgroup);
  Explanation result;
  result.cause =
      fmt::format("{}. {}{} may hold {} {} ({}) on {}; it held {} and {} more {} wanted.",
                  event.cause == Cause::observed ? "Nothing failed, but an observed rdmacg limit would have refused it"
                                                 : "An rdmacg limit refused it",
                  group == event.cgroup ? "" : "The ancestor ", group, amount_text(event.resource, breach.limit),
                  info_of(event.resource).plural, key, event.device, amount_text(event.resource, breach.held),
                  amount_text(event.resource, event.amount),
                  event.amount == 1 || event.resource == Resource::mr_mem ? "was" : "were");
  const auto& origin = breach.origin;
  if (origin) {
    result.cause += fmt::format(" The limit comes from {}{}.", origin->source,
                                origin->kind == Kind::rule       ? ", the rule for " + origin->pattern
                                : origin->kind == Kind::backstop ? ", the backstop for " + origin->pattern
                                                                 : "");
  } else {
    result.cause += " The limit had been changed when rdmacgd came to record this.";
  }
  if (event.cause == Cause::terminated) result.cause += " The process kept retrying, so terminate_after ended it.";

  if (origin && origin->kind == Kind::run) {
    result.advice.push_back(fmt::format("Raise {} in the --limit of rdmactl run.", key));
  } else if (origin && origin->kind == Kind::backstop) {
    result.advice.push_back(backstop_advice(key, *origin));
  } else if (event.cause != Cause::observed) {
    result.advice.push_back(fmt::format("For this cgroup now, as root: rdmactl set {} {}=N", shell_word(group), key));
  }
  if (origin && origin->kind == Kind::rule)
    result.advice.push_back(fmt::format("For good: raise \"{}\" at {}, then rdmactl reload.", key, origin->source));
  if (event.cause == Cause::limit && event.total >= kSpinning)
    result.advice.emplace_back(
        "The program retries without end. A rule with terminate_after ends such a process, if it has the shim.");
  return result;
}

Explanation kernel_limit(const Event& event, const model::Breach& breach) {
  const char* key = key_of(breach.key.value_or(Resource::hca_object));
  return {fmt::format(
              "The kernel's rdma cgroup controller refused it. The rdma.max of {} allows {}={} on {}, and it held {}.",
              breach.cgroup.value_or(event.cgroup), key, breach.limit, event.device, breach.held),
          {breach.origin ? backstop_advice(key, *breach.origin)
                         : fmt::format("Raise {} in that cgroup's rdma.max. rdmacg did not write it.", key)}};
}

Explanation memlock(const Event& event, const model::Breach& breach) {
  return {
      fmt::format(
          "The process {} its limit on locked memory. RLIMIT_MEMLOCK (ulimit -l) is {}, it had {} pinned, and {}.",
          event.amount == 0 ? "most likely reached" : "reached", format_bytes(breach.limit), format_bytes(breach.held),
          event.amount == 0 ? "a queue's buffers are pinned too" : format_bytes(event.amount) + " more was wanted"),
      {"Raise it: ulimit -l unlimited; for logins, memlock in /etc/security/limits.conf; for a service, "
       "LimitMEMLOCK=infinity.",
       "Under Slurm: LimitMEMLOCK=infinity in slurmd.service, and PropagateResourceLimitsExcept=MEMLOCK in "
       "slurm.conf."}};
}

Explanation full_table(const Event& event, const model::Breach& breach) {
  const char* key = key_of(event.resource);
  return {fmt::format("The device's table is full. {} has room for {} {} ({}), and {} were taken.", event.device,
                      breach.limit, info_of(event.resource).plural, key, breach.held),
          {fmt::format("End the largest holder, or cap it: rdmactl set CGROUP {}=N", key),
           fmt::format(R"(To prevent it, give each job a share in the policy: "limits": {{ "{}": "25%" }}.)", key)}};
}

Explanation meter_quota(const model::Breach& breach) {
  return {
      fmt::format("The kernel meter refused it. The processes of {} together had {} entries in one of its tables, "
                  "which is their share. No limit of the policy was reached.",
                  breach.cgroup.value_or("/"), breach.limit),
      {"Open fewer device contexts, or hold fewer on-demand MRs and DEVX objects. The shares are in rdmacg-meter(7).",
       "Or run the work in several cgroups that root made: each has a share of its own."}};
}

Explanation shut_out(const model::Breach& breach) {
  const std::string group = breach.cgroup.value_or("/");
  return {fmt::format("The kernel meter refuses every RDMA command in {}. A process there changed a command after it "
                      "had been checked, and so passed a limit. No ordinary program does that.",
                      group),
          {fmt::format("End the processes that rdmactl ps {} lists. That lifts it.", shell_word(group))}};
}

Explanation other_error(int error) {
  const char* advice = error == EINVAL ? "Check the sizes and flags that the program asks for against ibv_devinfo -v."
                       : error == EOPNOTSUPP
                           ? "The device lacks this feature. Middleware tries such creates on purpose, and goes on."
                       : error == EFAULT ? "Check that the memory is mapped, and writable if the access flags say so."
                       : error == EIO    ? "The device was removed or reset. See rdma link."
                                         : "Check the node's free memory and the job's memory limit.";
  return {fmt::format(
              "Another error, from the kernel or the driver: {} (errno {}). No limit that rdmacg can see explains it.",
              std::strerror(error), error),
          {advice, "The driver may have logged more: see dmesg."}};
}

Explanation explain_cause(const Event& event) {
  switch (event.breach ? event.cause : Cause::error) {
    case Cause::limit:
    case Cause::terminated:
    case Cause::observed:
      return own_limit(event, *event.breach);
    case Cause::kernel_limit:
      return kernel_limit(event, *event.breach);
    case Cause::memlock:
      return memlock(event, *event.breach);
    case Cause::device_full:
      return full_table(event, *event.breach);
    case Cause::meter_quota:
      return meter_quota(*event.breach);
    case Cause::shut_out:
      return shut_out(*event.breach);
    case Cause::error:
      break;
  }
  return other_error(event.error.value_or(0));
}

Explanation explain(const Event& event) {
  Explanation result = explain_cause(event);
  if (event.cause == Cause::error || event.cause == Cause::shut_out || !event.breach) return result;
  for (std::string& line : middleware_advice(event.cause == Cause::memlock ? Resource::mr_mem : event.resource))
    result.advice.push_back(std::move(line));
  return result;
}

void print_explained(const Event& event) {
  const Explanation explanation = explain(event);
  print_line(fmt::format("{} {}[{}] in {}{}", local_time(event.last_time), event.command, event.pid,
                         event.job.empty() ? "" : "job " + event.job.label() + ", ", event.cgroup));
  print_line(fmt::format("  {}{}", event.message, event.total > 1 ? fmt::format(" ({} times)", event.total) : ""));
  print_line("  " + explanation.cause);
  for (const std::string& holder : holder_lines(event)) print_line("  Held: " + holder);
  print_line("  What to change:");
  for (const std::string& line : explanation.advice) print_line("  - " + line);
}

Json explained_json(const Event& event) {
  const Explanation explanation = explain(event);
  Json json = event;
  json["explanation"] = explanation.cause;
  json["advice"] = explanation.advice;
  return json;
}

// Known causes come before other errors. Observations, and errors that middleware provokes on purpose, come last.
enum class Rank { known_cause, other_error, harmless };

Rank rank_of(const Event& event) {
  if (event.cause == Cause::observed || event.error == EOPNOTSUPP) return Rank::harmless;
  return event.cause == Cause::error ? Rank::other_error : Rank::known_cause;
}

// The newest few of the best ranks, and always the latest real failure. Takes and returns them oldest first.
std::vector<Event> most_telling(std::vector<Event> events) {
  std::reverse(events.begin(), events.end());
  const auto latest = std::ranges::find_if(events, [](const Event& event) { return rank_of(event) != Rank::harmless; });
  const std::int64_t latest_id = latest == events.end() ? 0 : latest->id;
  std::ranges::stable_sort(events, {}, rank_of);
  std::vector<Event> chosen;
  for (Event& event : events) {
    if (chosen.size() < kExplained || event.id == latest_id) chosen.push_back(std::move(event));
  }
  std::ranges::sort(chosen, {}, [](const Event& event) { return std::pair(event.last_time, event.id); });
  return chosen;
}

// "No failures" must not be the answer about a job that does not exist, or that the caller may not see.
void require_known(const Arguments& arguments) {
  if (arguments.pid || target_name(arguments).empty() || !newest_history(arguments, 1).empty()) return;
  try {
    call("ListProcesses", target_parameters(arguments));
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.NotFound") throw;
    throw Failure(fmt::format("no record of {} that you may see on this node", target_name(arguments)));
  }
}

}  // namespace

int why(const Arguments& arguments) {
  const std::vector<Event> searched = newest_events(arguments, kSearched);
  if (searched.empty()) require_known(arguments);
  const std::vector<Event> chosen = most_telling(searched);
  if (arguments.json) {
    Json list = Json::array();
    for (const Event& event : chosen) list.push_back(explained_json(event));
    print_json({{"events", list}});
    return 0;
  }

  if (searched.empty()) {
    const std::string target = target_name(arguments);
    print_line(fmt::format("No failed create is on record{}.{}", target.empty() ? "" : " for " + target,
                           has_kernel_meter() ? "" : " A program without the shim leaves none."));
  }
  const bool has_more = searched.size() > chosen.size();
  if (has_more)
    print_line(
        fmt::format("The latest {} of {} events; rdmactl events lists them all.", chosen.size(), searched.size()));
  for (const Event& event : chosen) {
    if (&event != &chosen.front() || has_more) print_line("");
    print_explained(event);
  }
  return 0;
}

}  // namespace rdmacg::cli
