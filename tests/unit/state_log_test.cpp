#include "daemon/store/state_log.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "base/files.h"
#include "tests/support/subprocess.h"

namespace rdmacg::store {
namespace {

class SavedStates : public testing::Test {
 protected:
  SavedStates() { log_.rewrite(); }

  // What a daemon would find if this one were killed now.
  [[nodiscard]] SavedState found(const StateScope& scope = {"boot", "unified"}) const {
    return StateLog(path_, scope).read(folder_.path("handed-over"));
  }

  test::TempDir folder_;
  std::string path_ = folder_.path("state.jsonl");
  StateLog log_{path_, {"boot", "unified"}};
};

TEST_F(SavedStates, EachKindOfRecordComesBackAsItWas) {
  const std::string hostile = "a\"b\\\n\x01é";
  SavedDevice device{1, hostile, {5, 6}};
  device.tables.emplace()[Resource::qp] = 99;
  const SavedGroup group{2,
                         3,
                         0,
                         hostile,
                         true,
                         true,
                         false,
                         true,
                         "77",
                         {0, 1501},
                         WallTime(std::chrono::seconds(9)),
                         8,
                         {{"mlx*", policy::parse_assignments({"qp=25%", "mr=2/cpu", "ah=max"}).value()}}};
  SavedBudget budget{2, 1};
  budget.tallies[Resource::mr_mem] = {kMaxCount, 2, 3};
  budget.entitlements[Resource::qp] = 0;
  SavedAccount account{4, 2, 1, 100, 1501, hostile, LastCounts{14}};
  account.last_counts->held[Resource::qp] = 6;
  std::apply([&](const auto&... record) { (log_.put(record), ...); }, std::tie(device, group, budget, account));
  log_.flush();

  const SavedState state = found();
  EXPECT_EQ(state.devices.at(1).name, hostile);
  EXPECT_EQ(line_of(state.devices.at(1)), line_of(device));
  EXPECT_EQ(state.groups.at(2).overrides.at(0).limits, group.overrides[0].limits);
  EXPECT_EQ(line_of(state.groups.at(2)), line_of(group));
  EXPECT_EQ(state.budgets.at({2, 1}).tallies, budget.tallies);
  EXPECT_EQ(state.budgets.at({2, 1}).entitlements, budget.entitlements);
  EXPECT_EQ(state.accounts.at(4).last_counts->held, account.last_counts->held);
  EXPECT_EQ(line_of(state.accounts.at(4)), line_of(account));
}

TEST(ReleasedState, WhatWasWrittenToRdmaMaxIsStillRead) {
  const ParsedState parsed = parse_state(R"({"boot":"boot","format":3,"hierarchy":"unified"}
{"wrote_unsafe_backstop":true}
{"backstop":2,"on":1,"written":{"hca_object":{"ours":10,"theirs":30},"hca_handle":{"ours":1,"theirs":null}}}
)",
                                         {"boot", "unified"});
  EXPECT_EQ(parsed.problem, "");
  EXPECT_EQ(
      parsed.state.backstops.at({2, 1}).written,
      (std::map<Resource, WrittenLimit>{{Resource::hca_object, {10, 30}}, {Resource::hca_handle, {1, std::nullopt}}}));
}

TEST_F(SavedStates, EndlessComingAndGoingLeavesASmallFile) {
  log_.put(SavedGroup{.id = 1, .name = "stays"});
  for (std::uint64_t id = 2; id < 20'000; ++id) {
    log_.put(SavedAccount{.id = id});
    log_.flush();
    log_.drop_account(id - 1);
  }
  log_.flush();
  EXPECT_LT(std::filesystem::file_size(path_), 300'000);
  EXPECT_EQ(found().groups.size(), 1);
  EXPECT_THAT(found().accounts, testing::ElementsAre(testing::Key(19'999)));
}

TEST_F(SavedStates, ARewriteKeepsRecordsThatAreFlushedOrNotEvenIfTheFileWasRemoved) {
  for (std::uint64_t id = 1; id <= 2000; ++id) log_.put(SavedAccount{.id = id, .command = "first"});
  log_.put(SavedGroup{.id = 1, .name = std::string(100'000, 'x')});
  log_.flush();
  log_.put(SavedAccount{.id = 7, .command = "second"});
  log_.drop_account(8);
  std::filesystem::remove(path_);
  log_.rewrite();
  log_.rewrite();
  const SavedState state = found();
  EXPECT_EQ(state.accounts.size(), 1999);
  EXPECT_EQ(state.accounts.at(7).command, "second");
  EXPECT_EQ(state.groups.at(1).name.size(), 100'000);
  EXPECT_THAT(log_.troubles(), testing::IsEmpty());
}

TEST_F(SavedStates, NoRecordIsLostWhileTheFileCannotBeReplaced) {
  log_.put(SavedAccount{.id = 1});
  log_.flush();
  std::filesystem::create_directory(path_ + ".new");
  for (std::uint64_t id = 2; id <= 3; ++id) {
    log_.rewrite();
    log_.put(SavedAccount{.id = id});
    log_.flush();
  }
  EXPECT_EQ(log_.troubles().size(), 1);
  std::filesystem::remove(path_ + ".new");
  log_.rewrite();
  EXPECT_EQ(found().accounts.size(), 3);
  EXPECT_THAT(log_.troubles(), testing::IsEmpty());
}

TEST_F(SavedStates, ALineThatWasOverwrittenIsReportedAndNotCopied) {
  for (std::uint64_t id = 1; id <= 3; ++id) log_.put(SavedAccount{.id = id});
  log_.flush();
  std::filesystem::resize_file(path_, std::filesystem::file_size(path_) - 5);
  log_.rewrite();
  EXPECT_EQ(found().accounts.size(), 2);
  EXPECT_EQ(log_.troubles().size(), 1);
}

TEST_F(SavedStates, AFileThatIsCutAnywhereKeepsItsWholeRecords) {
  for (std::uint64_t id = 1; id <= 3; ++id) log_.put(SavedAccount{.id = id});
  log_.flush();
  const std::string text = read_file(path_).value();
  for (std::size_t size = text.find('\n'); size < text.size(); ++size) {
    const ParsedState parsed = parse_state(text.substr(0, size), {"boot", "unified"});
    EXPECT_EQ(parsed.state.accounts.size(), std::count(text.data(), text.data() + size + 1, '\n') - 1) << size;
    EXPECT_EQ(parsed.problem.empty(), text[size] == '\n' || text[size - 1] == '\n') << size;
  }
}

TEST_F(SavedStates, ItHoldsForOneBootAndOneHierarchy) {
  log_.put(SavedAccount{.id = 1});
  log_.flush();
  EXPECT_EQ(found().accounts.size(), 1);
  EXPECT_EQ(found({"later boot", "unified"}).accounts.size(), 0);
  EXPECT_EQ(found({"boot", "freezer"}).accounts.size(), 0);
}

TEST_F(SavedStates, WhatIsHandedOverIsReadOnce) {
  log_.put(SavedAccount{.id = 1});
  log_.hand_over(folder_.path("handed-over"));
  std::filesystem::remove(path_);
  EXPECT_EQ(found().accounts.size(), 1);
  EXPECT_EQ(found().accounts.size(), 0);
}

}  // namespace
}  // namespace rdmacg::store
