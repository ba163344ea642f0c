// Labels, requests and limits that scale, from the text of a policy to the limit of a job.
#include <gmock/gmock.h>

#include "cli/records/replay.h"
#include "policy/labels.h"
#include "policy/reader.h"
#include "policy/warnings.h"
#include "policy/writer.h"

namespace rdmacg::policy {
namespace {

using testing::HasSubstr;

constexpr const char* kSite = R"({"rules": [
  {"cgroup": "/job", "limits": {"qp": {"per_cpu": 10, "min": 50}}, "may_request": {"qp": 300, "cq": 5}},
  {"cgroup": "/job", "match": {"Partition": "gpu*", "account": ["a", "b"]}, "limits": {"qp": "200/GPU"}}]})";

std::optional<Count> limit_of(model::Labels labels, Count cpus, const std::string& request = "",
                              Resource resource = Resource::qp) {
  const Policy policy{{parse_file(kSite, "p.json").value()}};
  model::GroupReport job{.path = "/job", .labels = std::move(labels), .request = request, .cpus = cpus};
  job.devices["mlx5_0"][resource] = model::Usage{.peak = 1'000'000};
  const auto excess = cli::Replay(policy, [](const std::string&, Resource) { return std::nullopt; }).excess_of(job);
  return excess ? std::optional(excess->limit) : std::nullopt;
}

TEST(JobRules, EveryNamedLabelMustFit) {
  EXPECT_EQ(limit_of({}, 2), 50);
  EXPECT_EQ(limit_of({}, 8), 80);
  EXPECT_EQ(limit_of({{"partition", "gpu2"}, {"account", "b"}, {"gpus", "2"}}, 8), 400);
  EXPECT_EQ(limit_of({{"partition", "gpu2"}, {"account", "c"}, {"gpus", "2"}}, 8), 80);
  EXPECT_EQ(limit_of({{"partition", "gpu2"}, {"gpus", "2"}}, 8), 80);
}

TEST(JobRules, AJobWithoutGpusKeepsItsEarlierLimit) {
  EXPECT_EQ(limit_of({{"partition", "gpu2"}, {"account", "b"}, {"gpus", "0"}}, 8), 80);
}

TEST(JobRules, ARequestIsBoundedAndAskingForMoreNeverGivesLess) {
  EXPECT_EQ(limit_of({}, 8, "qp=20"), 20);
  EXPECT_EQ(limit_of({}, 8, "qp=299"), 299);
  EXPECT_EQ(limit_of({}, 8, "qp=max"), 300);
  EXPECT_EQ(limit_of({}, 8, "qp=100/cpu"), 300);
  EXPECT_EQ(limit_of({}, 64, "qp=9999"), 640);
  EXPECT_EQ(limit_of({}, 8, "mr=7", Resource::mr), std::nullopt);
}

TEST(JobRules, AreWrittenAsTheyAreRead) {
  const std::string text = to_file_text(parse_file(kSite, "p.json").value());
  EXPECT_THAT(text, testing::AllOf(HasSubstr("\"partition\""), HasSubstr("per_gpu"), HasSubstr("\"min\""),
                                   HasSubstr("may_request")));
  EXPECT_EQ(to_file_text(parse_file(text, "p.json").value()), text);
}

TEST(JobRules, AMistakeIsNamed) {
  for (const auto& [members, cause] : {std::pair{R"("match": {"name": "x"})", "users choose it"},
                                       {R"("match": {"user": []})", "expected 1 to 1024 values"},
                                       {R"("match": {"user": "a", "USER": "b"})", "duplicate key"},
                                       {R"("match": "gpu")", "must be an object"},
                                       {R"("partition": "gpu")", "belongs inside \"match\""},
                                       {R"("limits": {"qp": {"min": 1}})", "per_gpu"},
                                       {R"("limits": {"qp": {"per_cpu": 1, "per_gpu": 1}})", "not both"}}) {
    const auto file = parse_file(fmt::format(R"({{"rules": [{{"cgroup": "/a", {}}}]}})", members), "p.json");
    EXPECT_THAT(file ? "accepted" : file.error(), HasSubstr(cause));
  }
  EXPECT_FALSE(parse_file(R"({"devices": [{"reserve": {"qp": "1/cpu"}}]})", "p.json"));
  EXPECT_FALSE(parse_file(R"({"devices": [{"reserve": {"hca_object": 1}}]})", "p.json"));
}

TEST(JobRules, ALikelyMistakeInAMatchIsWarnedOf) {
  const auto warned = [](const char* match) {
    return warnings(Policy{
        {parse_file(fmt::format(R"({{"rules": [{{"cgroup": "/a", "limits": {{"qp": 1}}, "match": {{{}}}}}]}})", match),
                    "p.json")
             .value()}});
  };
  for (const char* match : {R"("partiton": "a")", R"("gpus": ">0")", R"("user": 1000)", R"("qos": "a,b")"})
    EXPECT_EQ(warned(match).size(), 1) << match;
  EXPECT_THAT(warned(R"("tier": "gold*", "project": "x", "gpus": 4)"), testing::IsEmpty());
}

TEST(Requests, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(parse_request("QP=8192, mr_mem=128 GiB,"), parse_request("mr_mem=128G,qp=8192"));
  for (const char* text : {"qp=4,096", "qp=1 mr=2", "qp", "qp=-1"}) EXPECT_FALSE(parse_request(text)) << text;
}

TEST(Requests, OfAStepOnlyAddToThatOfTheJob) {
  const model::JobFacts job{.request = "qp=100,mr=5"};
  EXPECT_EQ(applied({.request = "cq=1,qp=50,mr=9", .raise = true}, job).request, "cq=1,qp=100,mr=9");
  EXPECT_EQ(applied({.request = "cq=1"}, job).request, "cq=1");
}

TEST(Labels, HaveLimits) {
  EXPECT_TRUE(checked({.labels = {{"Account", std::string(kMaxLabelBytes, 'x')}}}));
  EXPECT_FALSE(checked({.labels = {{"account", std::string(kMaxLabelBytes + 1, 'x')}}}));
  EXPECT_FALSE(checked({.labels = {{"a b", "x"}}}));
  EXPECT_FALSE(checked({.labels = {{"gpus", "-1"}}}));
}

}  // namespace
}  // namespace rdmacg::policy
