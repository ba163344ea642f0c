// The shipped dashboard and alerts, on a real Prometheus and node_exporter.
#include <set>

#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using SlowMonitoring = Guest;

TEST_F(SlowMonitoring, TheDashboardAndTheAlertsShowARealRefusal) {
  start(
      R"({"cgroup": "@slurm-job", "limits": {"ah": 90}}, {"cgroup": "@slurm-job", "mode": "observe", "limits": {"ah": 45}})",
      R"("devices": [{"device": "rxe0", "capacity": {"ah": 100}}],)");
  ctl({"label", "--job", "7", "user=nobody", "account=phys", "partition=gpu"});
  Puppet puppet = job("/test/slurmstepd.scope/job_7/step_0", 65534);
  EXPECT_EQ(puppet("make ah 99"), refused_after(90));
  const Puppet unmetered = plain_job("/test/other");

  const TempDir folder;
  ctl({"metrics", "--output", folder.path("rdmacg.prom")});
  const std::string shipped = product_path("share/rdmacg/monitoring/");
  folder.write("prometheus.yml", fmt::format(R"(global: {{scrape_interval: 2s, evaluation_interval: 2s}}
rule_files: [{}alerts.yml]
scrape_configs: [{{job_name: node, static_configs: [{{targets: ["127.0.0.1:19100"]}}]}}])",
                                             shipped));
  const Subprocess exporter(
      {.argv = {"prometheus-node-exporter", "--web.listen-address=127.0.0.1:19100", "--collector.disable-defaults",
                "--collector.textfile", "--collector.textfile.directory=" + folder.path()}});
  const Subprocess server(
      {.argv = {"prometheus", "--web.listen-address=127.0.0.1:19090", "--config.file=" + folder.path("prometheus.yml"),
                "--storage.tsdb.path=" + folder.path("data")}});
  Json seen;
  const auto ask_until = [&](const std::function<bool()>& is_there) {
    return eventually([&] {
      seen = Json::parse(run({.argv = {"/usr/bin/python3", program("ask_prometheus.py"), "127.0.0.1:19090",
                                       shipped + "dashboard.json"}})
                             .out,
                         nullptr, false);
      return seen.is_object() && is_there();
    });
  };
  const auto alerts = [&] {
    std::set<std::string> names;
    for (Json& alert : seen["alerts"])
      names.insert(fmt::format("{} {} {}", text_field(alert, "alertname"), text_field(alert, "alertstate"),
                               text_field(alert, "job_id")));
    return names;
  };
  // A rate needs two scrapes.
  ASSERT_TRUE(ask_until([&] { return !seen["alerts"].empty() && !seen["panels"]["Refusals"][0].empty(); }))
      << seen << server.err();
  std::set<std::string> expected{"RdmacgRefusals firing ", "RdmacgRefusals firing 7", "RdmacgNearLimit pending 7",
                                 "RdmacgDeviceNearlyFull pending "};
  if (!has_kernel_meter()) expected.insert({"RdmacgUnmeteredHolders pending ", "RdmacgAuditMismatch pending "});
  EXPECT_TRUE(ask_until([&] { return alerts() == expected; })) << testing::PrintToString(alerts());

  const std::string unmetered_count = has_kernel_meter() ? "0" : "1";
  const std::map<std::string, Json> wanted{
      {"Nodes reporting", {{"value", "1"}}},
      {"Daemons down", {{"value", "0"}}},
      {"Fullest device table", {{"value", "0.9"}}},
      {"Running jobs that were refused", {{"value", "1"}}},
      {"Unmetered processes", {{"value", unmetered_count}}},
      // The kernel counts that process's context and its objects, and we do not.
      {"Audit mismatches", {{"value", has_kernel_meter() ? "0" : "2"}}},
      {"Fullest table of each kind", {{"resource", "ah"}, {"value", "0.9"}}},
      {"Refusals", {{"resource", "ah"}}},
      {"Fullest devices", {{"device", "rxe0"}, {"resource", "ah"}, {"value", "0.9"}}},
      {"Closest to a limit", {{"job_id", "7"}, {"value", "1"}}},
      {"$resource held by a job on one device", {{"value", "90"}}},
      {"Running jobs by peak of $resource on one device",
       {{"job_id", "7"}, {"user", "nobody"}, {"account", "phys"}, {"partition", "gpu"}, {"value", "90"}}},
      {"Refused jobs", {{"job_id", "7"}, {"user", "nobody"}, {"resource", "ah"}, {"value", "1"}}},
      {"Jobs against an observed limit", {{"job_id", "7"}, {"value", "2"}}},
      {"Nodes with unmetered processes", {{"device", "rxe0"}, {"value", "1"}}}};
  for (const auto& [title, answers] : seen["panels"].items()) {
    const auto fits = [&, &title = title](Json series) {
      const Json before = series;
      series.update(wanted.at(title));
      return series == before;
    };
    const bool is_due = !has_kernel_meter() || title != "Nodes with unmetered processes";
    EXPECT_EQ(std::ranges::any_of(answers.at(0), fits), is_due) << title << answers;
  }
  EXPECT_EQ(seen["panels"].size(), wanted.size());

  ctl({"disable"});
  ctl({"metrics", "--output", folder.path("rdmacg.prom")});
  EXPECT_TRUE(ask_until([&] { return alerts().contains("RdmacgDisabled pending "); })) << seen["alerts"];
}

}  // namespace
}  // namespace rdmacg::test
