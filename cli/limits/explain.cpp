// explain: every limit that binds a cgroup, and where each comes from.
#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/filter.h"
#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/common/table.h"
#include "model/json_fields.h"

namespace rdmacg::cli {
namespace {

using Lines = std::vector<std::string>;

// One line for each thing to know.
Lines origin_lines(const Json& limit, const std::string& target) {
  const std::string origin = limit.at("origin");
  const std::string kind = limit.at("kind");
  const std::string cgroup = limit.at("cgroup");
  std::string first = origin == "rdma.max"  ? "rdma.max, not rdmacg's"
                      : origin == "request" ? "request"
                                            : text_field(limit, "source");
  if (origin == "request") first += ": " + text_field(limit, "source");
  if (limit.contains("written")) first += fmt::format(" ({})", text_field(limit, "written"));
  Lines lines{first};
  if (kind == "reserve") lines.emplace_back("all processes together stop here");
  if (kind != "reserve" && cgroup != target) lines.push_back("on " + cgroup);
  return lines;
}

void print_limits(const Json& group) {
  // Devices mostly have the same limits, and those that the job has not used are then one row.
  std::vector<std::pair<Json, Lines>> rows;
  for (Json limit : group.at("limits")) {
    const std::string device = std::exchange(limit["device"], nullptr);
    const auto same = std::ranges::find(rows, limit, &std::pair<Json, Lines>::first);
    (same != rows.end() ? *same : rows.emplace_back(limit, Lines())).second.push_back(device);
  }
  if (rows.empty()) return print_line("No limit binds it.");
  using enum Table::Style;
  Table table({{"DEVICE"}, {"RESOURCE"}, {"KIND"}, {"VALUE", number}, {"HELD", number}, {"FROM"}});
  for (const auto& [limit, devices] : rows) {
    const Resource resource = model::resource_field(limit, "resource");
    table.add_tall({devices,
                    {key_of(resource)},
                    {text_field(limit, "kind")},
                    {amount_text(resource, limit.at("value").get<Count>())},
                    {amount_text(resource, limit.at("held").get<Count>())},
                    origin_lines(limit, group.at("cgroup"))});
  }
  table.print();
}

void print_explanation(const Json& group) {
  const model::JobName job = model::job_fields(group);
  const auto labels = group.at("labels").get<model::Labels>();
  print_line((job.empty() ? "" : job.title() + " in ") + text_field(group, "cgroup"));
  print_folded("Labels: ", labels.empty() ? "none" : labels_text(labels), 2);
  if (!group.at("request").is_null()) print_line("Request: " + text_field(group, "request"));
  print_limits(group);
  for (const Json& set : group.at("set")) {
    print_folded("",
                 fmt::format("rdmactl set gave {} {}{}.",
                             set.at("cgroup") == group.at("cgroup") ? "it" : text_field(set, "cgroup"),
                             join(set.at("limits").get<std::vector<std::string>>(), " "),
                             set.at("device") == "*" ? "" : " on " + text_field(set, "device")),
                 2);
  }
  if (const auto devices = group.at("may_use_reserve").get<std::vector<std::string>>(); !devices.empty()) {
    print_line(fmt::format("It may use the reserve of {}.", join(devices, ", ")));
  }
  if (const auto streak = optional_field<Count>(group, "terminate_after")) {
    print_line(fmt::format("A process is ended after {} in a row.", counted(*streak, "refusal")));
  }
  for (const Json& rule : group.at("unmatched")) {
    const std::string wanted = join(rule.at("wanted").get<std::vector<std::string>>(), " or ");
    print_line(fmt::format("The rule at {} does not apply: it wants {} to be {}.", text_field(rule, "source"),
                           text_field(rule, "label"), wanted.empty() ? "something else" : wanted));
  }
}

}  // namespace

int explain_limits(CommandLine& line) {
  Filter target;
  add_target(line, target);
  line.parse({"rdmactl explain --job 1234"});
  if (!target.has_target()) throw UsageError("name a cgroup, or give --job or --pod");
  const Json reply = call("Explain", target.target_parameters());
  if (line.wants_json()) {
    print_json(reply);
    return 0;
  }
  for (const Json& group : reply.at("cgroups")) {
    if (&group != &reply.at("cgroups").front()) print_line("");
    print_explanation(group);
  }
  if (reply.at("disabled") == true) warn_of_disabled_limits();
  return 0;
}

}  // namespace rdmacg::cli
