#include "cli/why/explanation.h"

#include <bit>

#include "causes/findings.h"
#include "cli/common/device_text.h"
#include "cli/common/output.h"
#include "cli/why/process_limits.h"
#include "policy/presets.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

using model::Cause;
using model::Event;

// This many repeats is a program that retries for ever.
constexpr Count kSpinning = 1000;

std::vector<std::string> middleware_advice(Resource resource, Count limit) {
  // The program has registrations outside the cache too.
  const std::string bound = amount_text(resource, limit - limit / 4);
  switch (resource) {
    case Resource::mr:
      return {"Bound the registration cache to " + bound +
              ". UCX: UCX_RCACHE_MAX_REGIONS (in older releases UCX_IB_RCACHE_MAX_REGIONS). "
              "libfabric: FI_MR_CACHE_MAX_COUNT."};
    case Resource::mr_mem:
      return {"Bound the registration cache to " + bound +
              ". UCX: UCX_RCACHE_MAX_SIZE (in older releases UCX_IB_RCACHE_MAX_SIZE). "
              "libfabric: FI_MR_CACHE_MAX_SIZE."};
    case Resource::qp:
      return {"Use at most " + std::to_string(limit) +
              " queue pairs. UCX: UCX_TLS with ud or dc in place of rc. NCCL: NCCL_IB_QPS_PER_CONNECTION."};
    case Resource::hca_handle:
      return {"Open fewer devices. UCX: UCX_NET_DEVICES. NCCL: NCCL_IB_HCA."};
    case Resource::hca_object:
      return {"See which kind it holds most of: rdmactl ps, or rdmactl history once it has ended."};
    default:
      return {};
  }
}

bool is_its_job(const std::string& group, const Event& event) {
  const std::string name = group.substr(group.rfind('/') + 1);
  return !event.job.empty() && (name == "job_" + event.job.id || name == event.job.label() ||
                                (!event.job.sluid.empty() && policy::job_name(name).sluid == event.job.sluid));
}

std::string capitalised(std::string text) {
  text.front() = static_cast<char>(std::toupper(text.front()));
  return text;
}

// Nobody knows how much more the program wanted. A small limit is often short by many times its size.
Count roomier_count(Resource key, const Event& event) {
  const model::Breach breach = event.breach.value_or(model::Breach());
  const Count wanted = std::min(std::max(breach.limit, breach.held + event.amount), kMaxCount / 4);
  return key == Resource::mr_mem ? std::bit_ceil(2 * wanted) : std::max<Count>(2 * breach.limit, wanted + 63);
}

std::string roomier(Resource key, const Event& event) {
  return policy::to_string(key, {policy::Limit::Kind::count, roomier_count(key, event)});
}

// One line to paste, for every limit that the job has met and could have asked to raise.
std::string request_advice(const Event& event, const Situation& situation) {
  policy::LimitSet request;
  std::map<Resource, Count> bounds;
  const auto add = [&](const Event& each) {
    if (each.job != event.job || !each.breach || !each.breach->may_request) return;
    const Count value = std::min(roomier_count(each.resource, each), *each.breach->may_request);
    std::optional<policy::Limit>& limit = request[each.resource];
    limit = {policy::Limit::Kind::count, std::max(value, limit ? limit->value : 0)};
    if (value < *each.breach->may_request && each.breach->may_request != kMaxCount)
      bounds[each.resource] = *each.breach->may_request;
  };
  add(event);
  for (const Event* other : situation.others) add(*other);
  std::vector<std::string> most;
  most.reserve(bounds.size());
  for (const auto& [resource, bound] : bounds)
    most.push_back(fmt::format("{} {}", amount_text(resource, bound), key_of(resource)));
  return fmt::format("Ask for more{}, {} {}", most.empty() ? "" : fmt::format(" (up to {})", join(most, ", ")),
                     event.job.is_pod() ? "with the annotation" : "when you submit the job:",
                     model::request_text(event.job, join(policy::to_assignments(request), ",")));
}

// Nothing for a cgroup that has gone.
void advise_set(Explanation& result, const Event& event, const Situation& situation, const std::string& group,
                Resource key) {
  const bool is_job = is_its_job(group, event);
  if (situation.has_ended &&
      (is_job || group == event.cgroup || (!event.job.empty() && contains(group, event.job.label()))))
    return;
  result.advice.push_back(fmt::format("For this {} now, as root{}: rdmactl set {} {}={}",
                                      !is_job              ? "cgroup"
                                      : event.job.is_pod() ? "pod"
                                                           : "job",
                                      event.host.empty() ? "" : " on " + event.host,
                                      target_words(is_job ? event.job.label() : "", group), key_of(key),
                                      roomier(key, event)));
}

std::string lasting_advice(Resource key, const Event& event, const model::LimitOrigin& origin, bool is_backstop) {
  return fmt::format(
      "For good: raise \"{}\" {}at {} to {}, then {}.", key_of(key), is_backstop ? "in the \"backstop\" " : "",
      origin.source, roomier(key, event),
      event.job.is_pod() ? "helm upgrade with it, or rdmactl reload on a node with the package" : "rdmactl reload");
}

// Only the end of a holder frees anything.
std::string holder_advice(const Event& event, const Situation& situation) {
  const auto holders = event.holders.value_or(std::vector<model::Holder>());
  const auto largest = holders.empty() ? std::nullopt : holders.front().identity;
  const bool is_own =
      largest && (event.job.empty() ? largest->cgroup == event.cgroup : largest->job == event.job.label());
  if (is_own)
    return fmt::format("It is the largest holder itself, with {}{}. Look for a leak.",
                       amount_text(event.resource, holders.front().count),
                       event.breach && event.breach->guarantee ? " beyond its guarantee" : "");
  if (!largest || !situation.is_for_root)
    return "Have the largest holder ended, or run on another node. Root sees it in rdmactl devices.";
  return fmt::format("End the largest holder, if it still runs: {}. A lower limit for it frees nothing.",
                     ending_command(*largest));
}

Explanation reserved(const Event& event, const model::Breach& breach, const model::LimitOrigin& origin,
                     const Situation& situation) {
  Explanation result{
      fmt::format("The device's reserve refused it. All processes together may hold {} {} ({}) on {}, and held {}. The "
                  "rest is kept for "
                  "storage and the system, by {}.",
                  amount_text(event.resource, breach.limit), info_of(event.resource).plural, key_of(event.resource),
                  event.device, amount_text(event.resource, breach.held), origin.source)};
  result.advice.push_back(holder_advice(event, situation));
  if (!situation.is_for_root) return result;
  if (!situation.has_ended) {
    result.advice.push_back(
        fmt::format("Only if storage can spare its reserve, as root: rdmactl set {} all=max --reserve",
                    target_words(event.job.label(), event.cgroup)));
  }
  result.advice.emplace_back(R"(For a storage service, give it a rule with "may_use_reserve": true.)");
  return result;
}

Explanation pool_used_up(const Event& event, const model::Breach& breach, const Situation& situation) {
  const auto amount = [&](Count count) { return amount_text(event.resource, count); };
  const Count part = breach.guarantee.value_or(0);
  const std::string who = event.job.empty() ? event.cgroup : capitalised(event.job.title());
  Explanation result{
      fmt::format("{}. {} {}, so it needed the common pool of {}. That has {} {} ({}), and {} were taken.",
                  event.cause == Cause::observed ? "Nothing failed, but the observed guarantee would have refused it"
                                                 : "rdmacg refused it, to keep its guarantee to other jobs",
                  who, part == 0 ? "has no guarantee" : "had filled its own guarantee of " + amount(part), event.device,
                  amount(breach.limit), info_of(event.resource).plural, key_of(event.resource), amount(breach.held))};
  if (breach.origin) result.cause += fmt::format(" The guarantee comes from {}.", breach.origin->source);
  if (event.cause == Cause::terminated) result.cause += " The process kept retrying, so terminate_after ended it.";
  if (!event.job.empty()) {
    const char* cpus = event.job.is_pod() ? "Request" : "Submit it with";
    result.advice.push_back(
        part == 0 ? fmt::format("{} at least 1 CPU, on a node that is not oversubscribed, to get a guarantee.", cpus)
                  : fmt::format("{} twice the CPUs or GPUs, for a guarantee of up to {}.", cpus, amount(2 * part)));
  }
  // What the reader can do comes first.
  result.advice.insert(situation.is_for_root ? result.advice.begin() : result.advice.end(),
                       holder_advice(event, situation));
  if (!situation.is_for_root || event.cause == Cause::observed) return result;
  if (event.job.empty()) {
    result.advice.emplace_back(R"(For a storage service, give it a rule with "may_use_reserve": true.)");
  } else if (!situation.has_ended &&
             situation.unassigned.value_or(kMaxCount) > part / 10) {  // and not what rounding has left
    result.advice.push_back(fmt::format("To lend it {} kept for idle CPUs, as root{}: rdmactl set {} all=max",
                                        situation.unassigned ? "the " + amount(*situation.unassigned) : "whatever is",
                                        event.host.empty() ? "" : " on " + event.host,
                                        target_words(event.job.label(), event.cgroup)));
  }
  return result;
}

Explanation own_limit(const Event& event, const model::Breach& breach, const Situation& situation) {
  using Kind = model::LimitOrigin::Kind;
  if (breach.origin && breach.origin->kind == Kind::reserve) return reserved(event, breach, *breach.origin, situation);
  if (breach.guarantee) return pool_used_up(event, breach, situation);
  const char* key = key_of(event.resource);
  const std::string group = breach.cgroup.value_or(event.cgroup);
  Explanation result;
  result.cause =
      fmt::format("{}. {} may hold {} {} ({}) on {}; it held {} and {} more {} wanted.",
                  event.cause == Cause::observed ? "Nothing failed, but an observed rdmacg limit would have refused it"
                                                 : "An rdmacg limit refused it",
                  is_its_job(group, event) ? capitalised(event.job.title())
                  : group == event.cgroup  ? group
                                           : "The ancestor " + group,
                  amount_text(event.resource, breach.limit), info_of(event.resource).plural, key, event.device,
                  amount_text(event.resource, breach.held), amount_text(event.resource, event.amount),
                  event.amount == 1 || event.resource == Resource::mr_mem ? "was" : "were");
  const auto& origin = breach.origin;
  if (origin) {
    result.cause += fmt::format(" The limit comes from {}{}.", origin->source,
                                origin->kind == Kind::rule       ? ", the rule for " + origin->pattern
                                : origin->kind == Kind::backstop ? ", the backstop for " + origin->pattern
                                : origin->kind == Kind::request  ? ", as far as the policy allows that"
                                                                 : "");
  } else {
    result.cause += " The limit had been changed when rdmacgd came to record this.";
  }
  if (event.cause == Cause::terminated) result.cause += " The process kept retrying, so terminate_after ended it.";

  if (breach.may_request) {
    result.advice.push_back(request_advice(event, situation));
  } else if (!situation.is_for_root && (!origin || origin->kind != Kind::run)) {
    result.advice.push_back(fmt::format("It cannot ask for more. An administrator can raise {}, to {} say.", key,
                                        roomier(event.resource, event)));
  } else if (origin && origin->kind == Kind::request) {
    result.advice.emplace_back(fmt::format(
        R"(A job gets no more than its rules give in "limits" or "may_request". Root can allow {} {} in "may_request".)",
        roomier(event.resource, event), key));
  }
  if (origin && origin->kind == Kind::run) {
    result.advice.push_back(
        fmt::format("Raise {} in the --limit of rdmactl run, to {}.", key, roomier(event.resource, event)));
  } else if (situation.is_raised) {
    result.cause += " It has been raised since.";
  } else if (event.cause != Cause::observed && situation.is_for_root) {
    advise_set(result, event, situation, group, event.resource);
  }
  if (!situation.is_for_root) return result;
  if (origin && (origin->kind == Kind::rule || origin->kind == Kind::backstop)) {
    result.advice.push_back(lasting_advice(event.resource, event, *origin, origin->kind == Kind::backstop));
  }
  if (event.resource == Resource::mr_mem && situation.meter.counts_gpu_memory) {
    result.advice.emplace_back(
        "GPU memory that is registered through peermem counts here too. Give a GPU job no mr_mem limit.");
  }
  if (event.cause == Cause::limit && event.total >= kSpinning) {
    result.advice.emplace_back("The program retries without end. A rule with terminate_after ends such a process.");
  }
  return result;
}

Explanation kernel_limit(const Event& event, const model::Breach& breach, const Situation& situation) {
  const Resource key = breach.key.value_or(Resource::hca_object);
  const std::string group = breach.cgroup.value_or(event.cgroup);
  Explanation result{fmt::format(
      "The kernel's rdma cgroup controller refused it. The rdma.max of {} allows {}={} on {}, and it held {}.", group,
      key_of(key), breach.limit, event.device, breach.held)};
  if (!breach.origin) {
    result.advice.push_back(
        fmt::format("rdmacg did not write it, so raise it where it was set, such as a container's rdma resources. For "
                    "now, as root, write "
                    "\"{} {}={}\" to that cgroup's rdma.max.",
                    event.device, key_of(key), roomier(key, event)));
    return result;
  }
  advise_set(result, event, situation, group, key);
  if (breach.origin->kind != model::LimitOrigin::Kind::set)
    result.advice.push_back(lasting_advice(key, event, *breach.origin, true));
  return result;
}

Explanation memlock(const Event& event, const model::Breach& breach) {
  return {
      fmt::format(
          "The process {} its limit on locked memory. RLIMIT_MEMLOCK (ulimit -l) is {}, it had {} pinned, and {}.",
          event.amount == 0 ? "most likely reached" : "reached", format_bytes(breach.limit), format_bytes(breach.held),
          event.amount == 0 ? "a queue's buffers are pinned too" : format_bytes(event.amount) + " more was wanted"),
      raising_advice(kMemlock, event, breach.held + event.amount)};
}

// What helps against a table that others can fill.
void advise_on_table(Explanation& result, const Event& event, const Situation& situation) {
  const Resource table = event.table ? event.table->first : event.resource;
  const auto holders = event.holders.value_or(std::vector<model::Holder>());
  const auto* largest = holders.empty() || !holders.front().identity ? nullptr : &holders.front().identity.value();
  if (largest != nullptr && !largest->metered) {
    result.advice.push_back(fmt::format(
        R"(End process {}. It has no shim, so no limit binds it; with "meter": "auto" in the policy, limits bind every process.)",
        largest->pid));
  } else {
    result.advice.push_back(holder_advice(event, situation));
  }
  if (!situation.is_for_root) return;
  const model::TableUse use = event.table ? event.table->second : model::TableUse{};
  if (use.used != 0 && policy::can_have_capacity(table) && !(use.capacity && model::is_full(use.used, *use.capacity))) {
    result.advice.push_back(
        fmt::format("rdmactl devices --measure finds the real size on an idle node. Or give it in the policy: {}",
                    policy::capacity_line(event.device, table, use.used)));
  }
  if (info_of(table).has_table && !use.pool) {
    result.advice.push_back(fmt::format(
        R"(To prevent it, put this in the policy: "devices": [ {{ "device": "*", "guarantee": "50%" }} ].{})",
        situation.meter.limits_every_process() ? "" : " That binds only processes with the shim."));
  }
}

std::string full_table_text(const Event& event) {
  const model::Breach breach = event.breach.value_or(model::Breach());
  const Resource table = event.table ? event.table->first : event.resource;
  return fmt::format(
      "The device's table is full. {} has room for {} {} ({}), and {} were taken.{}", event.device, breach.limit,
      info_of(table).plural, key_of(table), breach.held,
      event.driver == "mlx5" && table == Resource::mr ? " On mlx5, memory windows take entries of it too." : "");
}

Explanation meter_quota(const model::Breach& breach) {
  return {
      fmt::format("The kernel meter refused it. The processes of {} together had {} entries in one of its tables, "
                  "which is their share. No limit of the policy was reached.",
                  breach.cgroup.value_or("/"), breach.limit),
      {"Open fewer device contexts, or hold fewer on-demand MRs and DEVX objects. The shares are in rdmacg-meter(7).",
       "A share shrinks as the table fills. Root sees who else holds much in rdmactl ps."}};
}

Explanation shut_out(const model::Breach& breach) {
  const std::string group = breach.cgroup.value_or("/");
  return {fmt::format("The kernel meter refuses every RDMA command in {}. A process there changed a command after it "
                      "had been checked, and so passed a limit. No ordinary program does that.",
                      group),
          {fmt::format("End the processes that rdmactl ps {} lists. That lifts it.", shell_word(group))}};
}

Explanation unknown(const Event& event) {
  const int error = event.error.value_or(0);
  Explanation result{fmt::format(
      "The cause is unknown. The kernel or the driver gave {} (errno {}). No limit that rdmacg can see explains it.",
      std::strerror(error), error)};
  if (event.verb.starts_with("rdma_")) {
    result.advice.emplace_back("Check the order of the calls in rdma_cm(7), and see rdmactl why on the peer.");
    return result;
  }
  if (event.request.contains("cur_qp_state")) {
    result.cause += " The QP may take that step with those attributes, and none is out of the device's range.";
  } else if (event.verb == "modify_qp" && error == EINVAL) {
    result.advice.emplace_back(
        "Check that the queue pair takes each step from RESET to INIT, RTR and RTS, and that attr_mask has "
        "exactly the attributes of that step. ibv_modify_qp(3) lists them.");
  }
  if (event.table) result.cause += " The table has room by the driver's figure, though firmware can refuse early.";
  result.advice.push_back(
      fmt::format("Compare the request with ibv_devinfo -v -d {}, and give this text to whoever supports the program "
                  "or the adapter.",
                  shell_word(event.device)));
  if (event.kernel_log.empty() && geteuid() != 0)
    result.advice.emplace_back("The driver may have logged more: root sees that here, or in dmesg.");
  return result;
}

std::string certainty_of(const Event& event) {
  if (const auto qp = event.request.find("qp_num"); qp != event.request.end())
    return std::visit([](const auto& number) { return fmt::format(" Its QP {} is in the error state.", number); },
                      qp->second);
  if (!event.holders) return "";
  return fmt::format(
      " The counter is the port's, and the kernel did not tell which QP failed. This process ended just then, and {}.",
      event.holders->empty() ? "no other job had QPs on the device" : "others had QPs on the device too");
}

// The words of the event's row, and what the row leaves to be worked out from its figures.
Explanation rejected(const Event& event, const Situation& situation) {
  const causes::Finding* finding = causes::finding_named(event.finding);
  if (finding == nullptr && event.cause != Cause::device_full) return unknown(event);
  Explanation result{finding == nullptr ? "" : finding->explanation};
  if (result.cause.empty()) result.cause = full_table_text(event);
  for (const char* line : finding == nullptr ? std::vector<const char*>() : finding->advice) {
    result.advice.push_back(fmt::format(fmt::runtime(line), shell_word(event.device)));
  }
  if (event.cause == Cause::transport) result.cause += certainty_of(event);
  if (event.error == EMFILE)
    result.advice = raising_advice(kOpenFiles, event, event.breach.value_or(model::Breach()).limit + 1);
  if (event.cause == Cause::device_full || (event.cause == Cause::device_refused && result.advice.empty())) {
    advise_on_table(result, event, situation);
  }
  return result;
}

Explanation explain_cause(const Event& event, const Situation& situation) {
  if (!event.breach) return rejected(event, situation);
  switch (event.cause) {
    case Cause::limit:
    case Cause::terminated:
    case Cause::observed:
      return own_limit(event, *event.breach, situation);
    case Cause::kernel_limit:
      return kernel_limit(event, *event.breach, situation);
    case Cause::memlock:
      return memlock(event, *event.breach);
    case Cause::meter_quota:
      return meter_quota(*event.breach);
    case Cause::shut_out:
      return shut_out(*event.breach);
    default:
      return rejected(event, situation);
  }
}

}  // namespace

Explanation explain(const Event& event, const Situation& situation) {
  Explanation result = explain_cause(event, situation);
  if (!event.breach || event.cause == Cause::shut_out || event.cause == Cause::process_limit) return result;
  if (event.cause == Cause::memlock && (event.breach->held == 0 || event.amount > event.breach->limit))
    return result;  // an empty cache would not help
  // Of a table that others share, it can count only on its guarantee.
  const Count own_bound =
      event.breach->guarantee.value_or(0) != 0 ? event.breach->guarantee.value_or(0) : event.breach->limit;
  std::ranges::move(middleware_advice(event.cause == Cause::memlock ? Resource::mr_mem : event.resource, own_bound),
                    std::back_inserter(result.advice));
  return result;
}

}  // namespace rdmacg::cli
