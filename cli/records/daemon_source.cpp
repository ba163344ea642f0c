#include "base/files.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/devices.h"
#include "cli/records/lines.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kRecordsInPage = 500;

bool is_within(std::string_view path, const std::optional<std::string>& top) {
  return !top || *top == "/" || path == *top || (path.starts_with(*top) && path[top->size()] == '/');
}

bool is_among(const model::JobName& job, const std::set<std::string>& names) {
  return names.empty() || std::ranges::any_of(names, [&](const std::string& name) { return job.answers_to(name); });
}

bool may_be_of(const model::JobName& job, const std::optional<std::string>& cluster) {
  return !cluster || job.cluster.empty() || job.cluster == *cluster;
}

// A history that cannot be read must not keep the node from telling the rest.
std::string own_origin() {
  try {
    return text_field(call("ListHistory", {{"limit", 0}}), "origin");
  } catch (const Declined&) {
    return "";
  }
}

// One set for each job.
std::vector<Arguments> targets_of(const Selection& selection) {
  const Arguments all{
      .cgroup = selection.cgroup, .device = selection.device, .user = selection.uid, .since = selection.since};
  std::vector<Arguments> targets(std::max<std::size_t>(selection.jobs.size(), 1), all);
  auto target = targets.begin();
  for (const std::string& job : selection.jobs) (target++)->job = job;
  return targets;
}

// `read_page` returns the ids of what it has read.
void read_pages(Json parameters, std::size_t most,
                const std::function<std::vector<std::int64_t>(const Json&)>& read_page) {
  while (most != 0) {
    const std::size_t wanted = std::min(most, kRecordsInPage);
    parameters["limit"] = wanted;
    const std::vector<std::int64_t> ids = read_page(parameters);
    if (ids.size() < wanted) return;
    parameters["before"] = std::ranges::min(ids);
    most -= wanted;
  }
}

void read_finished(const Arguments& target, const Selection& selection, const std::optional<std::string>& host,
                   const Visitor& visitor, Cursor& cursor) {
  Json parameters = filter_parameters(target);
  parameters.update({{"brief", true}, {"after", selection.after.finished}});
  const auto read_page = [](const Json& page) { return parse_history_reply(call_for_text("ListHistory", page)); };
  const auto visit = [&](std::vector<model::Finished> records) {
    std::vector<std::int64_t> ids;
    for (auto record = records.rbegin(); record != records.rend(); ++record) {
      cursor.finished = std::max(cursor.finished, ids.emplace_back(record->id));
      record->host = host.value_or(record->host);
      if (selection.takes(*record)) visitor.finished(*record);
    }
    return ids;
  };
  if (selection.last != Selection().last) return void(visit(last_to_end(parameters, selection.last, read_page)));
  read_pages(parameters, selection.last, [&](const Json& page) { return visit(read_page(page)); });
}

void read_events(const Arguments& target, const Selection& selection, const NodeState& node, const Visitor& visitor,
                 Cursor& cursor) {
  Json parameters = filter_parameters(target);
  if (selection.pid) parameters["pid"] = *selection.pid;
  if (selection.after.event != 0)
    parameters.update({{"after", selection.after.event}, {"repeated_after", format_time(selection.after.repeats)}});
  read_pages(parameters, selection.last, [&](const Json& page) {
    auto events = call("ListEvents", page).at("events").get<std::vector<model::Event>>();
    std::vector<std::int64_t> ids;
    for (auto event = events.rbegin(); event != events.rend(); ++event) {
      cursor.event = std::max(cursor.event, ids.emplace_back(event->id));
      // One on an earlier page may have happened again while we were reading.
      cursor.repeats = std::max(cursor.repeats, std::min(event->last_time, node.time));
      event->host = node.host;
      if (selection.takes(*event)) visitor.event(*event);
    }
    return ids;
  });
}

void read_running(const Arguments& target, const Selection& selection, const NodeState& node, const Visitor& visitor) {
  try {
    each_live_group(target, [&](model::GroupReport group) {
      const bool has_record = !group.preset.empty() || !group.rules.empty() || !group.overlaps;
      if (group.kind == model::GroupKind::run || !has_record || (!group.started && group.job.alias.empty())) return;
      model::Finished record{0, node.host, node.time, std::move(group), node.origin};
      if (selection.takes(record)) visitor.running(record);
    });
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.NotFound" && error.name != "io.rdmacg.PermissionDenied") throw;
  }
}

}  // namespace

std::string Cursor::text() const {
  return fmt::format("{}-{}-{}", finished, event, repeats.time_since_epoch().count() / 1000);
}

std::optional<Cursor> Cursor::parse(std::string_view text) {
  const std::vector<std::string_view> parts = split(trimmed(text), "-");
  std::array<std::int64_t, 3> numbers{};
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    const auto number = parts.size() == numbers.size() ? parse_number<std::int64_t>(parts[index]) : std::nullopt;
    if (!number) return std::nullopt;
    numbers.at(index) = *number;
  }
  if (numbers[2] > std::int64_t{1} << 47) return std::nullopt;
  return Cursor{numbers[0], numbers[1], WallTime(std::chrono::milliseconds(numbers[2]))};
}

bool Selection::takes(model::Finished& record) const {
  model::GroupReport& group = record.group;
  if (!is_within(group.path, cgroup) || !is_among(group.job, jobs) || (uid && group.uid != uid) || record.ended < since)
    return false;
  if (!may_be_of(group.job, cluster)) return false;
  if (device) std::erase_if(group.devices, [&](const auto& entry) { return !glob_matches(*device, entry.first); });
  return !device || !group.devices.empty();
}

bool Selection::takes(const model::Event& event) const {
  return is_within(event.cgroup, cgroup) && is_among(event.job, jobs) && event.uid == uid.value_or(event.uid) &&
         event.pid == pid.value_or(event.pid) && event.last_time >= since &&
         glob_matches(device.value_or("*"), event.device) && may_be_of(event.job, cluster);
}

void Selection::narrow(NodeState& node) const {
  std::erase_if(node.devices,
                [&](const model::DeviceUse& each) { return !glob_matches(device.value_or("*"), each.name); });
}

Selection selection_of(const Arguments& arguments) {
  Selection selection{.cgroup = optional_field<std::string>(target_parameters(arguments), "cgroup"),
                      .pid = arguments.pid,
                      .uid = arguments.user,
                      .device = arguments.device,
                      .since = arguments.since,
                      .cluster = arguments.cluster};
  if (arguments.cluster && !arguments.is_fleet()) throw Failure("--cluster needs -w or --from", kExitUsage);
  while (selection.cgroup && selection.cgroup->size() > 1 && selection.cgroup->ends_with('/'))
    selection.cgroup->pop_back();
  const std::string jobs = from_bytes(arguments.job.value_or(""));
  for (const std::string_view job : split(jobs, ",")) selection.jobs.emplace(job);
  if (arguments.job && selection.jobs.empty()) throw Failure("--job needs a job's name", kExitUsage);
  return selection;
}

Cursor read_daemon(const Selection& selection, const Visitor& visitor, const std::optional<std::string>& host) {
  const WallTime began = std::chrono::floor<std::chrono::milliseconds>(wall_time());
  const Json daemon = call("Describe");
  NodeState node{host.value_or(daemon.value("host", host_name())), began, text_field(daemon, "meter"),
                 daemon.value("disabled", false)};
  node.origin = own_origin();
  if (visitor.node) {
    NodeState whole = node;
    whole.has_devices = selection.with_devices;
    if (selection.with_devices) whole.devices = device_uses();
    selection.narrow(whole);
    visitor.node(whole);
  }
  Cursor cursor = selection.after;
  for (const Arguments& target : targets_of(selection)) {
    // A job that ends between these two is then read twice, and not missed.
    if (visitor.running) read_running(target, selection, node, visitor);
    if (visitor.finished) read_finished(target, selection, host, visitor, cursor);
    if (visitor.event) read_events(target, selection, node, visitor, cursor);
  }
  return cursor;
}

}  // namespace rdmacg::cli
