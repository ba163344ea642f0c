#include "cli/records/daemon_source.h"

#include "cli/common/client.h"

namespace rdmacg::cli {
namespace {

void read_running(const Filter& target, const Selection& selection, const NodeState& node, const Visitor& visitor) {
  each_visible_group(target, [&](model::GroupReport& group) {
    const bool has_record = !group.preset.empty() || !group.rules.empty() || !group.overlaps;
    if (group.kind == model::GroupKind::run || !has_record || (!group.started && group.job.alias.empty())) return;
    model::Finished record{0, node.host, node.time, std::move(group), node.origin};
    if (selection.takes(record)) visitor.running(record);
  });
}

void read_finished(const Filter& target, const Selection& selection, const Visitor& visitor, Cursor& cursor) {
  Json parameters = target.parameters();
  parameters.update({{"brief", selection.is_brief}, {"after", selection.after.finished}});
  const Count lost = each_finished(parameters, selection.last, [&](model::Finished& record) {
    cursor.finished = std::max(cursor.finished, record.id);
    if (selection.takes(record)) visitor.finished(record);
  });
  if (visitor.lost) visitor.lost(lost);
}

void read_events(const Filter& target, const Selection& selection, const NodeState& node, const Visitor& visitor,
                 Cursor& cursor) {
  Json parameters = target.parameters();
  if (selection.after.event != 0)
    parameters.update({{"after", selection.after.event}, {"repeated_after", format_time(selection.after.repeats)}});
  each_event(parameters, selection.last, [&](model::Event& event) {
    cursor.event = std::max(cursor.event, event.id);
    // One on an earlier page may have happened again while we were reading.
    cursor.repeats = std::max(cursor.repeats, std::min(event.last_time, node.time));
    event.host = node.host;
    if (selection.takes(event)) visitor.event(event);
  });
}

}  // namespace

NodeState read_node(const Selection& selection) {
  const WallTime began = std::chrono::floor<std::chrono::milliseconds>(wall_time());
  const model::Description daemon = describe_daemon();
  NodeState node{daemon.host, began, daemon.meter, daemon.is_disabled, selection.with_devices};
  node.policy_fingerprint = daemon.policy_fingerprint;
  node.cpus = daemon.cpus;
  node.gpus = daemon.gpus;
  if (selection.with_devices) node.devices = device_uses();
  selection.narrow(node);
  return node;
}

NodeState read_exporting_node(const Selection& selection, const std::optional<std::string>& name) {
  NodeState node = read_node(selection);
  node.host = name.value_or(node.host);
  try {
    node.origin = text_field(call("ListHistory", {{"limit", 0}}), "origin");
  } catch (const DaemonError&) {
    return node;  // a history that cannot be read must not keep the node from telling the rest
  }
  return node;
}

Cursor read_daemon(const Selection& selection, const NodeState& node, const Visitor& visitor) {
  Cursor cursor = selection.after;
  Filter target = selection.filter;
  // The history knows a job by its alias even in the records from before it had one.
  Selection of_any_job = selection;
  of_any_job.filter.job.reset();
  const auto read_target = [&] {
    // A job that ends between these two is then read twice, and not missed.
    if (visitor.running) read_running(target, selection, node, visitor);
    if (visitor.finished) read_finished(target, of_any_job, visitor, cursor);
    if (visitor.event) read_events(target, of_any_job, node, visitor, cursor);
  };
  if (!target.job) read_target();
  for (const std::string& job : selection.jobs()) {
    target.job = job;
    read_target();
  }
  return cursor;
}

}  // namespace rdmacg::cli
