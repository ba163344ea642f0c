#include <gmock/gmock.h>

#include <filesystem>

#include "base/text.h"
#include "policy/reader.h"
#include "policy/warnings.h"

namespace rdmacg::policy {
namespace {

using Lines = std::vector<std::string>;

// Rule N is on line N.
Policy policy_of(const Lines& rules, const std::string& settings = "") {
  return assemble({{"p", "{" + settings + "\"rules\": [{" + join(rules, "},\n{") + "}]}"}}).value();
}

Lines warnings_of(const Lines& rules, const std::string& settings = "") { return warnings(policy_of(rules, settings)); }

std::string about_pattern(const std::string& cgroup, const std::string& device = "*") {
  return join(pattern_warnings({.cgroup = cgroup, .device = device}), "\n");
}

TEST(MeterChoice, APolicyOfOnlyRulesAsksForTheKernelMeter) {
  const Source rules{"policy.json", R"({"rules": [{"cgroup": "/a", "limits": {"qp": 1}}]})"};
  EXPECT_EQ(assemble({rules}).value().meter(), MeterChoice::automatic);
}

TEST(MeterChoice, ADropInThatOverridesItIsNamed) {
  const auto with = [](const char* main) {
    return warnings(assemble({{"policy.json", main}, {"10-site.json", R"({"meter": "auto"})"}}).value());
  };
  EXPECT_THAT(with(R"({"meter": "Shim"})"), testing::ElementsAre(testing::HasSubstr("because 10-site.json sets it")));
  EXPECT_THAT(with(R"({"meter": "AUTO"})"), testing::IsEmpty());
}

TEST(PolicyWarnings, SyntaxOfOtherToolsIsLiteral) {
  for (const auto& [cgroup, piece] : std::vector<std::pair<std::string, char>>{{"/job_[0-9]*", '['},
                                                                               {"/job_[12]", '['},
                                                                               {"/job_?", '?'},
                                                                               {"/{a,b}", '{'},
                                                                               {"/(a|b)", '('},
                                                                               {"/job_\\d+", '\\'},
                                                                               {"/job_$SLURM_JOB_ID", '$'},
                                                                               {"/job_%j", '%'},
                                                                               {"/job_<id>", '<'}}) {
    EXPECT_EQ(about_pattern(cgroup),
              fmt::format("'{}' in \"{}\" is literal; only * and ** are wildcards", piece, cgroup));
  }
  EXPECT_EQ(about_pattern("/job_.*"), R"(the dot of .* in "/job_.*" is literal; * alone matches any part of a name)");
  EXPECT_EQ(about_pattern("/a,/b"), R"("/a,/b" is read as one path; write a rule for each cgroup)");
  EXPECT_EQ(about_pattern("/@user"), R"("/@user" is read as a path; a preset stands alone, without a slash)");
  EXPECT_EQ(about_pattern("/a", "mlx5_.*"), R"('.' in the device "mlx5_.*" is literal; only * is a wildcard)");
  EXPECT_EQ(about_pattern("/a", "rxe0|rxe1"), R"('|' in the device "rxe0|rxe1" is literal; only * is a wildcard)");
  EXPECT_EQ(about_pattern("/a", "MLX5_0"), R"(case matters in the device "MLX5_0"; did you mean "mlx5_0"?)");
  EXPECT_EQ(about_pattern("/a", "roceP2p1s0"), "");
}

TEST(PolicyWarnings, NamesThatRealCgroupsHaveDrawNone) {
  for (const char* cgroup :
       {"/", "@slurm-job", "/**/job_*", "/system.slice/a\\x2db.service", "/user.slice/*/user@*.service",
        "/pbs_jobs.service/jobid/17[3].server", "/pbs_jobs.service/jobid/17[*].*", "/lsf/*/job.*"}) {
    EXPECT_EQ(about_pattern(cgroup, "mlx5_*"), "") << cgroup;
  }
}

TEST(PolicyWarnings, MemoryWithoutAUnitIsBytes) {
  EXPECT_EQ(
      warnings_of({R"("cgroup": "/a", "limits": {"mr_mem": 64})", R"("cgroup": "/a", "limits": {"mr_mem": "4096/cpu"})",
                   R"("cgroup": "/a", "limits": {"mr_mem": 0})", R"("cgroup": "/a", "limits": {"mr_mem": "1M"})",
                   R"("cgroup": "/a", "limits": {"mr_mem": "max"})"}),
      (Lines{R"(p:1: mr_mem is only 64 bytes; if you meant more, add a unit, as in "64M" or "64G")",
             R"(p:2: mr_mem is only 4096 bytes for each CPU; if you meant more, add a unit, as in "64M" or "64G")"}));
}

TEST(PolicyWarnings, BackstopIsComparedWithEachLimitThatItBinds) {
  const auto count = [](const std::string& limits, const std::string& backstop) {
    return warnings_of({R"("cgroup": "/a", "limits": {)" + limits + R"(}, "backstop": {)" + backstop + "}"}).size();
  };
  EXPECT_EQ(count(R"("hca_object": 11)", R"("hca_object": 10)"), 1);
  EXPECT_EQ(count(R"("hca_handle": 11)", R"("hca_handle": 10)"), 1);
  EXPECT_EQ(count(R"("qp": 11, "mr": 11)", R"("hca_object": 10)"), 2);
  EXPECT_EQ(count(R"("qp": "11/cpu")", R"("hca_object": 10)"), 1);
  EXPECT_EQ(count(R"("qp": "11/cpu")", R"("hca_object": "10/cpu")"), 1);

  EXPECT_EQ(count(R"("hca_object": 10)", R"("hca_object": 10)"), 0);
  EXPECT_EQ(count(R"("qp": 11, "hca_object": 9)", R"("hca_object": 10)"), 0);
  EXPECT_EQ(count(R"("qp": 11)", R"("hca_object": "10/cpu")"), 0);
  EXPECT_EQ(count(R"("qp": 11)", R"("hca_object": "max", "hca_handle": 1)"), 0);
  EXPECT_EQ(count(R"("qp": "50%", "mr": "max", "mr_mem": "1G", "hca_handle": 11)", R"("hca_object": 10)"), 0);
}

TEST(PolicyWarnings, BackstopIsComparedAcrossTheRulesOfOnePattern) {
  const std::string backstop = R"("cgroup": "/a", "backstop": {"hca_object": 10})";
  const std::string limit = R"("cgroup": "/a", "device": "rxe0", "limits": {"qp": 11})";
  EXPECT_EQ(warnings_of({backstop, limit}),
            Lines{"p:2: the backstop hca_object=10 at p:1 is below the limit qp=11, so that limit is never reached"});
  EXPECT_EQ(warnings_of({limit, backstop}).size(), 1);
  EXPECT_EQ(warnings_of({backstop, R"("cgroup": "/b", "limits": {"qp": 11})"}), Lines{});
  EXPECT_EQ(warnings_of({backstop, limit + R"(, "mode": "observe")"}), Lines{});
  EXPECT_EQ(warnings_of({backstop, R"("cgroup": "/a", "backstop": {"hca_object": 20})", limit}), Lines{});
  EXPECT_EQ(warnings_of({backstop, limit, R"("cgroup": "/a", "backstop": {"hca_object": 20})"}), Lines{});
}

TEST(PolicyWarnings, KeysWithoutEffectAreNamed) {
  const std::string strict = R"("cgroup": "/a", "backstop": {"hca_object": 1}, "terminate_after": 9)";
  EXPECT_EQ(warnings_of({R"("cgroup": "/a", "limits": {})", R"("cgroup": "/", "backstop": {"hca_object": 1})",
                         strict + R"(, "mode": "observe")"}),
            (Lines{"p:1: this rule has no limits, backstop or terminate_after, so it does nothing",
                   "p:3: this rule only observes, so its backstop does nothing",
                   "p:3: this rule only observes, so its terminate_after does nothing"}));
  EXPECT_EQ(warnings_of({strict}, R"("mode": "observe",)"), Lines{});
}

TEST(PolicyWarnings, UnsafeBackstopsIsAcceptedAndDoesNothing) {
  const Lines rules{R"("cgroup": "/a", "backstop": {"hca_handle": 2})"};
  EXPECT_EQ(warnings_of(rules, R"("meter": "shim",)"), Lines{});
  EXPECT_EQ(
      warnings_of(rules, R"("unsafe_backstops": true,)"),
      Lines{
          R"(p: "unsafe_backstops" does nothing; remove it, and reboot if an earlier release ran with it since boot)"});
}

TEST(PolicyWarnings, ShareNeedsATableWithARealSize) {
  const LimitSet limits = parse_assignments({"qp=1%", "ah=1%", "cq=5"}).value();
  PerResource<std::optional<Count>> tables;
  EXPECT_EQ(share_problem(limits, "d0", tables),
            "d0 reports no real size for its qp, ah tables, so a share of them limits nothing");
  tables[Resource::qp] = 100;
  EXPECT_EQ(share_problem(limits, "d0", tables),
            "d0 reports no real size for its ah table, so a share of it limits nothing");
  tables[Resource::ah] = 100;
  EXPECT_EQ(share_problem(limits, "d0", tables), std::nullopt);
}

TEST(PolicyWarnings, ShippedExamplesDrawNone) {
  for (const auto& entry : std::filesystem::directory_iterator(EXAMPLES_DIR))
    EXPECT_EQ(warnings(load(entry.path(), IfMissing::fail).value()), Lines{});
}

}  // namespace
}  // namespace rdmacg::policy
