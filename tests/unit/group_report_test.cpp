#include "model/group_report.h"

#include <gmock/gmock.h>

#include "base/json.h"

namespace rdmacg::model {
namespace {

std::vector<GroupReport> groups_of(const std::string& reply, Json& rest) {
  std::vector<GroupReport> groups;
  rest = parse_status_reply(reply, [&](GroupReport group) { groups.push_back(std::move(group)); });
  return groups;
}

TEST(StatusReply, GroupsComeBackAsTheyWereWhateverTheirNames) {
  const std::string hostile = "a\"b\\\n\x01\x7fé";
  GroupReport full{hostile,
                   GroupKind::job,
                   {"17", "sABC"},
                   1501,
                   WallTime(std::chrono::seconds(9)),
                   "@slurm-job",
                   {{hostile, "*", true}, {"/", "devices", false}}};
  full.devices[hostile][Resource::qp] = Usage{1, 2, 3, 4, 5, 6, kMaxCount};
  full.devices["devices"][Resource::mr_mem] = Usage{.limit = 0};
  full.devices["cgroups"];
  const GroupReport bare{.path = "/"};
  const std::string text = json_text(full);
  EXPECT_TRUE(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) << text;
  EXPECT_EQ(Json::parse(text).get<GroupReport>(), full);

  Json rest;
  EXPECT_THAT(groups_of(R"({"parameters":{"cgroups":[)" + text + "," + json_text(bare) +
                            R"(],"devices":[{"name":"a"}]},"continues":true})",
                        rest),
              testing::ElementsAre(full, bare));
  EXPECT_EQ(rest, Json::parse(R"({"parameters":{"cgroups":[],"devices":[{"name":"a"}]},"continues":true})"));
}

TEST(StatusReply, WhatALaterReleaseAddsIsIgnored) {
  Json rest;
  const auto groups = groups_of(R"({"parameters":{"cgroups":[{"new":{"devices":{"x":{}}},"path":"/","rules":[],
      "devices":{"d":{"qp":{"by":{"peak":9},"all":[9,{"peak":9}],"peak":2,"refused":0},"new":{"peak":9},"l":[9]}}}],
      "others":[{"path":"/no"}]}})",
                                rest);
  GroupReport expected{.path = "/"};
  expected.devices["d"][Resource::qp] = Usage{.peak = 2};
  EXPECT_THAT(groups, testing::ElementsAre(expected));
}

TEST(StatusReply, TextThatIsCutIsAnError) {
  Json rest;
  EXPECT_ANY_THROW(groups_of(R"({"parameters":{"cgroups":[{"path":"/","devices":{"d":)", rest));
}

}  // namespace
}  // namespace rdmacg::model
