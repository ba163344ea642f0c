#include "model/record_reader.h"

#include <gmock/gmock.h>

namespace rdmacg::model {
namespace {

GroupReport group_with_hostile_names() {
  const std::string hostile = "a\"b\\\n\x01\x7fé";
  GroupReport group{hostile,
                    GroupKind::job,
                    {"17", "sABC", "4_1", "alpha"},
                    1501,
                    WallTime(std::chrono::seconds(9)),
                    "@slurm-job",
                    {{hostile, "*", true, {{"user", {"a", hostile}}}}, {"/", "devices", false, {}, true}}};
  group.devices[hostile][Resource::qp] = Usage{0, 2, 3, 4, 5, 6, kMaxCount, 8, 9};
  group.devices["devices"][Resource::mr_mem] = Usage{.limit = 0};
  group.devices["cgroups"];
  group.timeline.emplace().devices[hostile][Resource::qp] = {{1, 2}, {3, 0}};
  group.labels = {{"cluster", "alpha"}, {"name", hostile}};
  group.request = "qp=5";
  group.cpus = 4;
  group.overlaps = true;
  return group;
}

TEST(RecordReader, ALiveGroupComesBackAsItWasWhateverItsNames) {
  GroupReport group = group_with_hostile_names();
  group.devices["mlx5_0"][Resource::cq] = Usage{.current = 1, .peak = 1};
  const std::string text = json_text(group);
  EXPECT_TRUE(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) << text;
  EXPECT_EQ(parse_group(text), group);
  EXPECT_EQ(parse_group(json_text(GroupReport{.path = "/"})), GroupReport{.path = "/"});
}

TEST(RecordReader, AFinishedOneDoesToo) {
  Finished record{7, "node1", WallTime(std::chrono::seconds(20)), group_with_hostile_names(), "0123"};
  record.group.path.insert(0, "/");
  record.group.devices["mlx5_0"][Resource::cq] = Usage{.peak = 1, .held_at_end = 1, .held_seconds = 11};
  EXPECT_EQ(parse_finished(json_text(record, false)), record);
}

TEST(RecordReader, WhatALaterReleaseAddsIsIgnored) {
  GroupReport expected{.path = "/"};
  expected.devices["d"][Resource::qp] = Usage{.peak = 2};
  const std::string text = R"({"new":{"devices":{"x":{}}},"path":"/","rules":[],
      "devices":{"d":{"qp":{"by":{"peak":9},"all":[9,{"peak":9}],"peak":2,"refused":0},"new":{"peak":9},"l":[9]}}})";
  EXPECT_EQ(parse_group(text), expected);
}

TEST(RecordReader, TextThatIsCutOrOfAnotherTypeIsAnError) {
  EXPECT_ANY_THROW(parse_group(R"({"path":"/","devices":{"d":)"));
  EXPECT_ANY_THROW(parse_group(R"({"path":"/","devices":{"d":{"qp":{"peak":"2"}}}})"));
  EXPECT_ANY_THROW(parse_finished(R"({"id":1,"host":"a","cgroup":"/"})"));
}

}  // namespace
}  // namespace rdmacg::model
