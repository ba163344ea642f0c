// What real jobs leave behind in the history and in the metrics.
#include <fmt/format.h>

#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

class Records : public Guest {
 protected:
  void run_job(const std::string& path, const std::string& command, Answer expected) {
    EXPECT_EQ(job(path)(command), expected);
    remove_cgroup(path);
  }

  // Each series with its value, as `rdmactl metrics` prints them.
  std::map<std::string, std::string> scrape() {
    const std::string text = daemon_.ctl({"metrics"}).out;
    std::map<std::string, std::string> samples;
    for (const std::string_view line : split(text, "\n")) {
      const std::size_t space = line.rfind(' ');
      if (!line.starts_with('#')) samples.emplace(line.substr(0, space), line.substr(space + 1));
    }
    return samples;
  }
};

TEST_F(Records, RefusalsInShortJobsReachTheAlertAndThePanel) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": 2, "ah": 10}})");
  Puppet full = job("/test/full");
  full.must("make ah 10");
  const auto before = scrape();
  for (int i = 0; i < 3; ++i) run_job("/test/short", "make qp 3", refused_after(2));

  // Twenty minutes of the first scrape, and then the second.
  Json series = Json::array();
  for (const auto& [name, value] : scrape()) {
    const std::string earlier = before.contains(name) ? before.at(name) + "x19" : "_x20";
    series.push_back({{"series", name}, {"values", fmt::format("{} {}x5", earlier, value)}});
  }
  const Json expectations = R"json([
    {"expr": "count by (alertname, cgroup, resource) (ALERTS{alertstate='firing'})", "eval_time": "22m", "exp_samples": [
      {"labels": "{alertname='RdmacgRefusals', cgroup='/', resource='qp'}", "value": 1},
      {"labels": "{alertname='RdmacgNearLimit', cgroup='/test/full', resource='ah'}", "value": 1}]},
    {"expr": "sum by (resource) (rate(rdmacg_refusals_total{cgroup='/'}[5m]) > 0) > bool 0", "eval_time": "22m",
     "exp_samples": [{"labels": "{resource='qp'}", "value": 1}]},
    {"expr": "sum(rdmacg_refusals_total{cgroup='/'})", "eval_time": "22m", "exp_samples": [{"labels": "{}", "value": 3}]}
  ])json"_json;
  const TempDir folder;
  // JSON is YAML.
  write_file(
      folder.path() + "/test.yml",
      to_text({{"rule_files", Json::array({product_path("share/rdmacg/monitoring/alerts.yml")})},
               {"tests",
                Json::array({{{"interval", "1m"}, {"input_series", series}, {"promql_expr_test", expectations}}})}},
              1));
  const Outcome outcome = run({.argv = {"promtool", "test", "rules", folder.path() + "/test.yml"}});
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

TEST_F(Records, SuggestSeesJobsFromAfterTheObservation) {
  start(R"({"cgroup": "/test/*", "mode": "observe", "limits": {"qp": 5}})");
  run_job("/test/small", "make qp 10", {10});
  write_policy(R"({"cgroup": "/test/*", "limits": {"qp": 1000}})");
  ctl({"reload"});
  Puppet large = job("/test/large");
  large.must("make qp 500");
  EXPECT_EQ(daemon_.json({"suggest"})["rules"][0]["limits"]["qp"], 625);
  EXPECT_EQ(large.wait(), 0);
  remove_cgroup("/test/large");
  EXPECT_EQ(daemon_.json({"suggest"})["rules"][0]["limits"]["qp"], 625);

  // No recorded job had this glob.
  write_policy(R"({"cgroup": "/test/*", "device": "rxe*", "limits": {"qp": 1000}})");
  ctl({"reload"});
  Puppet running = job("/test/running");
  running.must("make qp 10");
  EXPECT_EQ(daemon_.json({"suggest"})["rules"][0]["limits"]["qp"], 625);
}

}  // namespace
}  // namespace rdmacg::test
