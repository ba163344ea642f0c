#include "cli/why/explained_event.h"

#include <fmt/format.h>

#include <set>

#include "base/text.h"
#include "cli/common/device_text.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/records/timeline.h"

namespace rdmacg::cli {
namespace {

// What ran out, if anything did.
std::optional<Resource> scarce_resource(const model::Event& event) {
  if (event.table) return event.table->first;
  if (!event.breach || event.cause == model::Cause::process_limit) return std::nullopt;
  return event.cause == model::Cause::memlock ? Resource::mr_mem : event.breach->key.value_or(event.resource);
}

bool is_raised(const model::Event& event) {
  using enum model::LimitOrigin::Kind;
  if (event.cause == model::Cause::observed || !event.breach || !event.breach->origin) return false;
  const model::Breach& breach = *event.breach;
  if (std::ranges::count(std::array{rule, set, request}, breach.origin->kind) == 0) return false;
  bool is_higher = false;
  each_visible_group({.cgroup = breach.cgroup}, [&](model::GroupReport& group) {
    if (group.path != breach.cgroup || !group.devices.contains(event.device)) return;
    const model::Usage usage = group.devices[event.device][event.resource].value_or(model::Usage());
    is_higher = usage.limit.value_or(kMaxCount) > breach.limit;
  });
  return is_higher;
}

// What the event says that the group held. A holder is one user's part of a job or cgroup.
std::optional<Count> held_by(const model::GroupReport& group, const model::Event& event) {
  if (event.breach && event.breach->guarantee) return std::nullopt;  // its holders have only what is in the pool
  if (event.breach && event.breach->cgroup == group.path) return event.breach->held;
  std::optional<Count> held;
  for (const model::Holder& holder : event.holders.value_or(std::vector<model::Holder>())) {
    if (holder.identity && holder.identity->cgroup == group.path) held = held.value_or(0) + holder.count;
  }
  return held;
}

std::vector<std::string> holder_lines(const model::Event& event) {
  const Resource resource = event.table ? event.table->first : event.resource;
  std::vector<std::string> lines;
  Count named = 0;
  for (const model::Holder& holder : event.holders.value_or(std::vector<model::Holder>())) {
    named += holder.count;
    lines.push_back(holder_text(resource, holder));
  }
  if (event.cause == model::Cause::limit && event.holders && event.breach && lines.size() < model::kListedHolders &&
      named < event.breach->held) {
    lines.push_back(amount_text(resource, event.breach->held - named) +
                    " by processes that rdmacg looked for too late to name, such as one that ended at its refusal");
  }
  if (event.table && event.table->second.kernel != 0) lines.push_back(kernel_text(resource, event.table->second));
  return lines;
}

std::string request_text(const model::Event& event) {
  std::string text = event.verb;
  for (const auto& [name, value] : event.request) {
    std::visit([&, &name = name](const auto& each) { text += fmt::format(" {}={}", name, each); }, value);
  }
  return fmt::format("{}, errno {}{}", text, event.error.value_or(0),
                     event.driver.empty() ? "" : ", driver " + event.driver);
}

// A terminal would break a long line in the middle of a word. A ticket's text is better left whole.
void print_prose(std::string_view first, std::string_view text) {
  isatty(STDOUT_FILENO) != 0 ? print_folded(first, text, 4) : print_line(fmt::format("{}{}", first, text));
}

void print_transport(const model::Event& event) {
  std::vector<std::string> rises;
  for (const auto& [name, value] : event.request) {
    if (name != "port" && name != "qp_num")
      std::visit([&, &name = name](const auto& rise) { rises.push_back(fmt::format("{} rose by {}", name, rise)); },
                 value);
  }
  if (!rises.empty()) print_prose("  Counters: ", join(rises, ", "));
  for (const model::PortChange& change : event.port_changes) print_prose("  ", port_change_text(change));
  if (event.port_changes.empty()) print_line("  Its own port did not change meanwhile.");
}

// `devices` are read when they are first needed.
ExplainedEvent explain_one(const model::Event& event, Situation situation, std::vector<model::DeviceUse>& devices) {
  const std::optional<Resource> resource = scarce_resource(event);
  const std::optional<Lifetime> own =
      resource ? lifetime_at(event.job.label(), event.cgroup, event.time) : std::nullopt;
  situation.has_ended = own && own->ended;
  situation.is_raised = is_raised(event);
  if (event.breach && event.breach->guarantee && situation.is_for_root && !situation.has_ended) {
    if (devices.empty()) devices = device_uses();
    if (const auto device = std::ranges::find(devices, event.device, &model::DeviceUse::name); device != devices.end())
      situation.unassigned = device->tables[event.resource].pool.value_or(model::Pool()).unassigned();
  }
  ExplainedEvent explained{event, explain(event, situation)};
  if (!resource || event.cause == model::Cause::error) return explained;

  std::vector<std::optional<Lifetime>> lifetimes{own};
  if (const auto who = event.holders && !event.holders->empty() ? event.holders->front().identity : std::nullopt) {
    if (!own || who->cgroup != own->group.path) lifetimes.push_back(lifetime_at(who->job, who->cgroup, event.time));
  }
  for (const std::optional<Lifetime>& lifetime : lifetimes) {
    if (auto line = lifetime
                        ? growth_line(*lifetime, event.device, *resource, event.time, held_by(lifetime->group, event))
                        : std::nullopt)
      explained.growth.push_back(std::move(*line));
  }
  return explained;
}

}  // namespace

std::vector<ExplainedEvent> explain_here(const std::vector<model::Event>& events, const Situation& situation) {
  std::vector<model::DeviceUse> devices;
  std::vector<ExplainedEvent> list;
  list.reserve(events.size());
  for (const model::Event& event : events) list.push_back(explain_one(event, situation, devices));
  return list;
}

Situation situation_of(const model::MeterTraits& meter, const std::vector<model::Event>& events) {
  Situation situation{.meter = meter, .is_for_root = geteuid() == 0};
  for (const model::Event& event : events) situation.others.push_back(&event);
  return situation;
}

void drop_repeated_advice(std::vector<ExplainedEvent>& list) {
  std::set<std::string> given;
  for (auto each = list.rbegin(); each != list.rend(); ++each)
    std::erase_if(each->explanation.advice, [&](const std::string& line) { return !given.insert(line).second; });
}

std::string port_change_text(const model::PortChange& change) {
  return fmt::format("At {}, the port {} {}.", local_time(change.time), change.port, change.what);
}

void print_explained(const ExplainedEvent& explained) {
  const model::Event& event = explained.event;
  print_line(fmt::format("{} {}{}[{}] in {}{}", local_time(event.last_time), event.host.empty() ? "" : event.host + " ",
                         event.command, event.pid, event.job.empty() ? "" : event.job.title() + ", ", event.cgroup));
  print_line(fmt::format("  {}{}", event.message, event.total > 1 ? fmt::format(" ({} times)", event.total) : ""));
  print_prose("  ", explained.explanation.cause);
  if (event.cause == model::Cause::transport) {
    print_transport(event);
  } else if (!event.request.empty() || (!event.verb.empty() && event.verb != "hold_device" && event.verb != "open")) {
    print_line("  Request: " + request_text(event));
  }
  if (event.table) print_line("  Device: " + table_text(event.device, event.table->first, event.table->second));
  for (const std::string& holder : holder_lines(event))
    print_prose(event.cause == model::Cause::transport    ? "  Also there: "
                : event.breach && event.breach->guarantee ? "  In the pool: "
                                                          : "  Held: ",
                holder);
  for (const std::string& line : explained.growth) print_prose("  ", line);
  for (const std::string& line : event.kernel_log) print_line("  Kernel log: " + line);
  if (!event.kernel_log.empty())
    print_line("  The kernel logged that within a second, possibly about another process.");
  if (!explained.explanation.advice.empty()) print_line("  What to change:");
  for (const std::string& line : explained.explanation.advice) print_prose("  - ", line);
}

void to_json(Json& json, const ExplainedEvent& explained) {
  json = explained.event;
  json.update({{"explanation", explained.explanation.cause},
               {"advice", explained.explanation.advice},
               {"growth", explained.growth}});
}

}  // namespace rdmacg::cli
