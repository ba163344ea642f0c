// What the Slurm plugin has rdmactl do. Each line of output is for the job's stderr.
//
//   check   REQUEST
//   help
//   prolog  JOB SLUID REQUESTS USER ACCOUNT PARTITION QOS GPU_LIST HET_LEADER [CLUSTER VISIBLE_GPUS GRES_LISTS]
//   start   JOB REQUESTS NAME ARRAY [JOBS_REQUESTS GPU_COUNT VISIBLE_GPUS SHARDS CORE_LIST]
//   refusal JOB STEP UID START_SECONDS CAUSE
//   end     JOB STEP UID START_SECONDS HAS_FAILED [TOLD_CAUSE...]
//   epilog  JOB
//
// REQUESTS is each --rdma in order, with semicolons between them. A step keeps its plugin through an upgrade, so words
// are only ever added at the end.
#include <grp.h>

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "causes/findings.h"
#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/launch/request_help.h"
#include "cli/launch/slurm_gpus.h"
#include "cli/limits/label.h"
#include "cli/why/explained_event.h"
#include "host/cgroups.h"
#include "host/node_size.h"
#include "model/slurm_step.h"
#include "policy/labels.h"
#include "policy/limit.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

using Words = std::vector<std::string>;

// Users choose some of these values, and no choice may cost a job its other labels.
std::string label_value(std::string_view bytes) {
  bytes = bytes.substr(0, policy::kMaxLabelBytes);
  while (from_bytes(bytes).size() > policy::kMaxLabelBytes) bytes.remove_suffix(1);
  return from_bytes(bytes);
}

std::string word_at(const Words& words, std::size_t index) { return index < words.size() ? words[index] : ""; }

// A later option overrides an earlier one, key by key. One that is mistyped costs only itself.
std::optional<std::string> usable_request(const std::string& requests) {
  policy::LimitSet merged;
  for (const std::string_view request : split(requests, ";")) {
    const policy::LimitSet limits = policy::parse_request(request).value_or(policy::LimitSet());
    for (const Resource resource : kResources) {
      if (limits[resource]) merged[resource] = limits[resource];
    }
  }
  return merged == policy::LimitSet() ? std::nullopt : std::optional(join(policy::to_assignments(merged), ","));
}

void tell_of_mistakes(const std::string& requests) {
  std::set<std::string_view> seen;
  for (const std::string_view request : split(requests, ";")) {
    const auto limits = policy::parse_request(request);
    if (!limits && seen.insert(request).second) print_line("--rdma is ignored: " + limits.error());
  }
}

int check_request(const std::string& request) {
  const auto limits = policy::parse_request(request);
  if (!limits) print_line(limits.error());
  return limits ? 0 : kExitUsage;
}

void label_at_prolog(const Words& words) {
  const std::string& job = words.at(1);
  const std::string& partitions = words.at(6);
  model::Labels labels{{"user", label_value(words.at(4))},
                       {"account", label_value(words.at(5))},
                       // Of several that it was submitted to, the one that it runs in comes first.
                       {"partition", label_value(partitions.substr(0, partitions.find(',')))},
                       {"qos", label_value(words.at(7))},
                       {"cluster", label_value(word_at(words, 10))}};
  const std::string gres = word_at(words, 12);
  const std::optional<Count> gpus =
      gres.empty() ? whole_gpus(split(words.at(8), ",").size(), word_at(words, 11)) : gpus_in_gres(gres);
  if (gpus) labels["gpus"] = std::to_string(*gpus);
  // The parts of a heterogeneous job are numbered one after another.
  const auto number = parse_number<std::uint32_t>(job);
  const auto leader = parse_number<std::uint32_t>(words.at(9));
  if (number && leader && *leader != 0 && *leader <= *number)
    labels["het"] = fmt::format("{}+{}", *leader, *number - *leader);
  label_job(
      {.job = job, .sluid = words.at(2), .labels = labels, .request = usable_request(words.at(3)), .replace = true});
}

// The prolog hears of only the last of a job's types of GPU, and cannot tell shards from GPUs. A step hears of all that
// it has. Its environment is believed only in a job with GPUs, since only there is Slurm sure to overwrite it.
Count gpus_seen_by_step(const Words& words, Count labelled) {
  if (labelled == 0) return 0;
  // A job that was submitted from one with shards inherits their count, so several devices outrank it.
  if (!word_at(words, 8).empty())
    return whole_gpus(std::max<std::size_t>(split(word_at(words, 7), ",").size(), 1), word_at(words, 7));
  return std::max(labelled, whole_gpus(parse_number<std::uint16_t>(word_at(words, 6)).value_or(0), word_at(words, 7)));
}

// The tasks wait for this, so the job's limits are exact before their first verb.
void label_at_start(const Words& words) {
  const std::string& request = words.at(2);
  // One step's request must not take away what the job asked for.
  model::LabelChange change{.job = words.at(1), .request = usable_request(request), .raise = true};
  if (const auto of_job = usable_request(word_at(words, 5)))
    change.request = policy::applied(change, {.request = *of_job}).request;
  // It is empty only for a step that has no output.
  const std::string name = label_value(trimmed(words.at(3)));
  if (!words.at(3).empty()) change.defaults[policy::kNameLabel] = name.empty() ? "-" : name;
  if (!words.at(4).empty()) change.labels["array"] = words.at(4);
  // Without ConstrainCores, this is all that tells a job's share of the node.
  if (const Count cores = host::count_cpus(word_at(words, 9)); cores != 0)
    change.labels["cpus"] = std::to_string(cores * host::threads_in_core());
  Json reply = label_job(change);
  if (reply.is_null()) return;
  // Only the job's first step changes its name, so it is told once.
  const bool is_news = reply.at("changed");
  const Count labelled = policy::gpus_of(reply.at("labels").get<model::Labels>());
  if (const Count gpus = gpus_seen_by_step(words, labelled); gpus != labelled)
    reply = label_job({.job = change.job, .labels = {{"gpus", std::to_string(gpus)}}});
  if (!is_news || reply.is_null()) return;
  tell_of_mistakes(word_at(words, 5) + ";" + request);
  if (const std::string bounds = bounds_text(reply); !bounds.empty()) {
    print_line(fmt::format("--rdma={} asks for more than this job may; it runs with {}", text_field(reply, "request"),
                           bounds));
  }
}

// As the job's owner, so that the daemon shows only what they may see.
std::vector<model::Event> events_of_step(const Words& words) {
  constexpr std::size_t kSearchedEvents = 500;
  const auto uid = parse_number<uid_t>(words.at(3)).value();
  if (uid != geteuid() && (setgroups(0, nullptr) != 0 || setuid(uid) != 0))
    throw Error(system_failure("cannot become user {}", uid).value());
  const Filter job{.job = words.at(1),
                   .since = WallTime(std::chrono::seconds(parse_number<std::int64_t>(words.at(4)).value()))};
  std::vector<model::Event> events = newest_events(job, kSearchedEvents);
  std::erase_if(events, [&](const model::Event& event) { return model::step_of(event.cgroup) != words.at(2); });
  return events;
}

// What `why` says of them, without the details for a ticket.
void tell(const std::vector<model::Event>& news, const std::vector<model::Event>& of_step) {
  if (news.empty()) return;
  std::vector<ExplainedEvent> list = explain_here(news, situation_of(meter_in_charge(), of_step));
  drop_repeated_advice(list);
  for (const auto& [event, explanation, growth] : list) {
    print_line(fmt::format("{}[{}]: {}", event.command, event.pid, event.message));
    print_line(explanation.cause);
    for (const std::string& line : growth) print_line(line);
    for (const std::string& advice : explanation.advice) print_line("- " + advice);
  }
}

void tell_refusal(const Words& words) {
  const std::vector<model::Event> events = events_of_step(words);
  if (const auto event = std::ranges::find(events, words.at(5), model::cause_key); event != events.end())
    tell({*event}, events);
}

// Middleware probes with creates that fail, so other failures are told only to a step that has failed.
void tell_failures(const Words& words) {
  constexpr std::size_t kMostCauses = 3;
  const bool has_failed = words.at(5) == "1";
  std::set<std::string> told(words.begin() + 6, words.end());
  std::vector<model::Event> events = events_of_step(words);
  std::ranges::stable_sort(events, std::greater(), model::is_refusal);
  std::vector<model::Event> news;
  for (const model::Event& event : events) {
    const bool is_refusal = model::is_refusal(event);
    const bool matters = is_refusal || (has_failed && !causes::is_harmless(event) && told.size() < kMostCauses);
    if (matters && told.insert(model::cause_key(event) + (is_refusal ? "" : event.finding)).second)
      news.push_back(event);
  }
  tell(news, events);
}

// A slurmstepd that was killed has left its FIFO.
void end_job(const std::string& job) {
  const std::string folder = fmt::format("{}/{}", runtime_dir(), model::kStepFolder);
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with(job + ".")) unlink(fmt::format("{}/{}", folder, name).c_str());
  }
  label_job({.job = job, .ended = true});
}

}  // namespace

int slurm_stage(CommandLine& line) {
  // Users choose some of them, so none is an option.
  const Words words = line.take_words(0);
  set_timeout(std::chrono::seconds(4));
  const std::string& stage = words.at(0);
  if (stage == "check") return check_request(words.at(1));
  if (stage == "help") print_request_help();
  if (stage == "prolog") label_at_prolog(words);
  if (stage == "start") label_at_start(words);
  if (stage == "refusal") tell_refusal(words);
  if (stage == "end") tell_failures(words);
  if (stage == "epilog") end_job(words.at(1));
  return 0;
}

}  // namespace rdmacg::cli
