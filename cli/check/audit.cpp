#include "cli/check/audit.h"

#include <fmt/format.h>

#include "cli/common/client.h"
#include "cli/common/command_line.h"
#include "cli/common/output.h"

namespace rdmacg::cli {
namespace {

AuditLine line_of(const model::Unmetered& each) {
  const std::string who = fmt::format("unmetered: {}[{}] of user {} in {} has {} open", each.command, each.pid,
                                      user_name(each.uid), each.cgroup, each.device);
  if (!each.missing_bind) return {who + " without the shim", "load the shim into it, or use the kernel meter"};
  return {fmt::format("{}, and its shim cannot see {}", who, *each.missing_bind),
          fmt::format("bind {} into its container or sandbox", *each.missing_bind)};
}

AuditLine line_of(const model::Mismatch& each) {
  return {fmt::format("mismatch: {}{} has {} {} on {} by our count, and {} by the kernel's",
                      each.pid ? fmt::format("process {} in ", *each.pid) : "", each.cgroup, each.counted,
                      key_of(each.resource), each.device, each.kernel),
          "look for an unmetered process there, or one that changed cgroup with a device open"};
}

AuditLine line_of(const model::UnknownCommand& each) {
  return {fmt::format("unknown command: {}[{}] on {} was not charged for {}", each.command, each.pid, each.device,
                      each.description),
          "upgrade rdmacg, or report the command"};
}

AuditLine line_of(const std::string& error) {
  return {"not checked: " + error, "see that \"rdma resource\" works, then audit again"};
}

}  // namespace

std::vector<AuditLine> audit_lines(const model::AuditReport& report) {
  std::vector<AuditLine> lines;
  const auto add = [&](const auto& findings) {
    for (const auto& finding : findings) lines.push_back(line_of(finding));
  };
  add(report.unmetered);
  add(report.mismatches);
  add(report.unknown_commands);
  add(report.errors);
  return lines;
}

int audit(CommandLine& line) {
  line.parse({"rdmactl audit"});
  const Json reply = call("Audit");
  const std::vector<AuditLine> lines = audit_lines(reply.get<model::AuditReport>());
  if (line.wants_json()) {
    print_json(reply);
  } else {
    for (const AuditLine& each : lines) print_line(each.finding);
    if (lines.empty()) print_line("Every device context is metered, and no count differs from the kernel's.");
  }
  return lines.empty() ? 0 : kExitProblem;
}

}  // namespace rdmacg::cli
