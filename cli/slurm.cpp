// What the Slurm plugin has rdmactl do. Each line of output is for the job's stderr.
//
//   check  REQUEST
//   prolog JOB SLUID REQUEST USER ACCOUNT PARTITION QOS GPU_LIST HET_LEADER
//   start  JOB REQUEST NAME ARRAY JOBS_REQUEST
//   end    JOB STEP UID START_SECONDS HAS_FAILED
//   epilog JOB
#include <grp.h>

#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/labels.h"
#include "cli/output.h"
#include "cli/why.h"
#include "model/json_fields.h"
#include "policy/labels.h"
#include "policy/limit.h"

namespace rdmacg::cli {
namespace {

using Words = std::vector<std::string>;

// Users choose some of these values, and no choice may cost a job its other labels.
std::string label_value(std::string_view bytes) {
  bytes = bytes.substr(0, policy::kMaxLabelBytes);
  while (from_bytes(bytes).size() > policy::kMaxLabelBytes) bytes.remove_suffix(1);
  return from_bytes(bytes);
}

std::optional<std::string> usable_request(const std::string& text) {
  const auto limits = policy::parse_request(text);
  return limits && !text.empty() ? std::optional(join(policy::to_assignments(*limits), ",")) : std::nullopt;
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
                       {"gpus", std::to_string(split(words.at(8), ",").size())}};
  // The parts of a heterogeneous job are numbered one after another.
  const auto number = parse_number<std::uint32_t>(job);
  const auto leader = parse_number<std::uint32_t>(words.at(9));
  if (number && leader && *leader != 0 && *leader <= *number)
    labels["het"] = fmt::format("{}+{}", *leader, *number - *leader);
  label_job(
      {.job = job, .sluid = words.at(2), .labels = labels, .request = usable_request(words.at(3)), .replace = true});
}

// The tasks wait for this, so the job's limits are exact before their first verb.
void label_at_start(const Words& words) {
  const std::string& request = words.at(2);
  // One step's request must not take away what the job asked for.
  model::LabelChange change{.job = words.at(1), .request = usable_request(request), .raise = true};
  if (const auto of_job = usable_request(words.size() > 5 ? words[5] : ""))
    change.request = policy::applied(change, {.request = *of_job}).request;
  // It is empty only for a step that has no output.
  const std::string name = label_value(trimmed(words.at(3)));
  if (!words.at(3).empty()) change.defaults[policy::kNameLabel] = name.empty() ? "-" : name;
  if (!words.at(4).empty()) change.labels["array"] = words.at(4);
  const Json reply = label_job(change);
  // Only the job's first step changes its name, so it is told once.
  if (reply.is_null() || reply.at("changed") == false) return;
  if (const auto limits = policy::parse_request(request); !limits) print_line("--rdma is ignored: " + limits.error());
  for (const auto& [key, bound] : reply.at("bounded").items()) {
    print_line(fmt::format("--rdma={} asks for more than this job may; it runs with {}={}",
                           text_field(reply, "request"), key,
                           amount_text(model::resource_named(key).value_or(Resource::other), bound.get<Count>())));
  }
}

bool is_refusal(const model::Event& event) {
  using enum model::Cause;
  return std::ranges::count(std::array{limit, terminated, kernel_limit, meter_quota, shut_out, device_full},
                            event.cause) != 0;
}

// Middleware probes with creates that fail, so other failures are told only to a step that has failed.
void tell_verdict(const Words& words) {
  constexpr std::size_t kMostVerdicts = 3;
  constexpr std::size_t kSearchedEvents = 500;
  const auto uid = parse_number<uid_t>(words.at(3)).value();
  // The daemon then shows only what the job's owner may see.
  if (uid != geteuid() && (setgroups(0, nullptr) != 0 || setuid(uid) != 0))
    throw Failure(system_failure("cannot become user {}", uid).value());
  const Arguments job{.job = words.at(1),
                      .since = WallTime(std::chrono::seconds(parse_number<std::int64_t>(words.at(4)).value()))};
  std::vector<model::Event> events = newest_events(job, kSearchedEvents);
  std::ranges::stable_sort(events, std::greater(), is_refusal);
  std::set<std::pair<Resource, std::string>> told;
  for (const model::Event& event : events) {
    const bool is_in_step = contains(event.cgroup + "/", fmt::format("/step_{}/", words.at(2)));
    const bool matters = is_refusal(event) || (words.at(5) == "1" && !model::is_harmless(event));
    if (!is_in_step || !matters || told.size() == kMostVerdicts || !told.emplace(event.resource, event.finding).second)
      continue;
    for (const std::string& line : verdict_lines(event)) print_line(line);
  }
}

}  // namespace

int slurm_stage(const std::vector<std::string>& words) {
  set_patience(std::chrono::seconds(4));
  const std::string& stage = words.at(0);
  if (stage == "check") return check_request(words.at(1));
  if (stage == "prolog") label_at_prolog(words);
  if (stage == "start") label_at_start(words);
  if (stage == "end") tell_verdict(words);
  if (stage == "epilog") label_job({.job = words.at(1), .ended = true});
  return 0;
}

}  // namespace rdmacg::cli
