// A label that nobody has told us never tightens a limit.
#include <gmock/gmock.h>

#include "daemon/groups/group_rules.h"
#include "policy/reader.h"

namespace rdmacg::daemon {
namespace {

class UnknownLabels : public testing::Test {
 protected:
  // Each of `rules` is the members of one, without its cgroup.
  ResolvedLimits limits(const std::vector<std::string>& rules, model::Labels labels, std::string request = "") {
    const std::string text = R"({"rules": [{"cgroup": "/", )" + join(rules, R"(}, {"cgroup": "/", )") + "}]}";
    const Rulebook rulebook(policy::assemble({{"p.json", text}}).value());
    group_.facts = {std::move(labels), std::move(request)};
    return GroupRules(group_, rulebook, rulebook.matcher().root(), [] { return 4; }).limits_on({.name = "mlx5_0"});
  }
  std::optional<Count> qps(const std::vector<std::string>& rules, model::Labels labels, std::string request = "") {
    return value_of(limits(rules, std::move(labels), std::move(request)).enforced[Resource::qp]);
  }

  Group group_{.kind = model::GroupKind::job, .job = {"1"}};
};

TEST_F(UnknownLabels, AJobWhoseGpusAreUnknownIsNotHeldToTheMinimum) {
  const std::vector<std::string> rules{R"("limits": {"qp": {"per_gpu": 100, "min": 8}})"};
  EXPECT_EQ(qps(rules, {}), std::nullopt);
  EXPECT_EQ(qps(rules, {{"gpus", "0"}}), 8);
  EXPECT_EQ(qps(rules, {{"gpus", "2"}}), 200);
}

TEST_F(UnknownLabels, ARuleThatMayFitOnlyLoosens) {
  const std::vector<std::string> rules{R"("limits": {"qp": 50})",
                                       R"("match": {"partition": "big", "user": "a"}, "limits": {"qp": 90})",
                                       R"("match": {"partition": "debug"}, "limits": {"qp": 5, "cq": 5})"};
  EXPECT_EQ(qps(rules, {}), 90);
  EXPECT_FALSE(limits(rules, {}).enforced[Resource::cq]);
  EXPECT_EQ(qps(rules, {{"user", "b"}}), 50);
  EXPECT_EQ(qps(rules, {{"partition", "debug"}}), 5);
  EXPECT_EQ(qps({rules[0], rules[1], R"("limits": {"qp": 7})"}, {}), 7);
}

TEST_F(UnknownLabels, TheSameHoldsForBoundsBackstopsTheReserveAndTermination) {
  const std::vector<std::string> rules{
      R"("limits": {"qp": 50}, "backstop": {"hca_object": 60}, "terminate_after": 9)",
      R"("match": {"qos": "high"}, "may_request": {"qp": 70, "mr": 3}, "backstop": {"hca_object": 80},
         "terminate_after": 0, "may_use_reserve": true)",
      R"("match": {"qos": "low"}, "may_request": {"qp": 55}, "terminate_after": 1, "may_use_reserve": false)"};
  const ResolvedLimits unknown = limits(rules, {}, "qp=99,mr=99");
  EXPECT_EQ(value_of(unknown.enforced[Resource::qp]), 70);
  EXPECT_FALSE(unknown.enforced[Resource::mr]);
  EXPECT_EQ(value_of(unknown.backstop[Resource::hca_object]), 80);
  EXPECT_EQ(unknown.terminate_after, std::nullopt);
  EXPECT_TRUE(unknown.may_use_reserve);
}

TEST_F(UnknownLabels, ALabelThatMarksOnlySomeIsAbsentAndNotUnknown) {
  const auto with = [&](const std::string& key, model::Labels labels) {
    return qps({R"("limits": {"qp": 50})", R"("limits": {"qp": 90}, "match": {")" + key + R"(": "*"})"},
               std::move(labels));
  };
  EXPECT_EQ(with("tier", {}), 50);
  EXPECT_EQ(with("het", {}), 50);
  EXPECT_EQ(with("account", {}), 90);
  EXPECT_EQ(with("account", {{"user", "a"}}), 50);
  group_.kind = model::GroupKind::cgroup;
  group_.job = {};
  EXPECT_EQ(with("partition", {}), 50);
}

}  // namespace
}  // namespace rdmacg::daemon
