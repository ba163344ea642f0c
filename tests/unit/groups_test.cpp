#include <gmock/gmock.h>

#include "daemon/groups/discovery.h"
#include "daemon/groups/overrides.h"
#include "daemon/groups/reports.h"
#include "policy/reader.h"
#include "tests/support/subprocess.h"
#include "tests/unit/inline_cgroups.h"

namespace rdmacg::daemon {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using enum Resource;

constexpr uid_t kAlice = 1501;
constexpr WallTime kNow{std::chrono::seconds(1'800'000'000)};

std::shared_ptr<const Rulebook> rulebook_of(const std::string& rules) {
  return std::make_shared<Rulebook>(policy::assemble({{"p.json", "{\"rules\": [\n" + rules + "]}"}}).value());
}

policy::Rule override_of(const std::string& assignment) {
  return {.limits = policy::parse_assignments({assignment}).value()};
}

class Groups : public testing::Test {
 protected:
  // Called again, it is a restart: only the state log is kept.
  void start(const std::string& rules) {
    if (state_) state_->flush();
    discovery_.reset();
    state_.emplace(folder_.path("state.jsonl"), store::StateScope{"boot", "unified"});
    tree_.emplace(
        cgroups_, *state_, [] { return kNow; }, rulebook_of(rules), state_->read(folder_.path("none")));
    state_->rewrite();
    discovery_.emplace(cgroups_, *tree_).revisit(tree_->root(), Discovery::Depth::cgroups);
    settle();
  }

  // Returns the paths of the groups that have finished.
  std::vector<std::string> settle() {
    while (discovery_->step().worked) {
    }
    std::vector<std::string> finished;
    while (const Group* group = tree_->first_finished()) {
      finished.push_back(group->path);
      const std::uint64_t id = group->id;
      tree_->destroy(*group);
      tree_->drop_saved(id);
    }
    return finished;
  }

  [[nodiscard]] std::vector<std::string> paths() const {
    std::vector<std::string> found;
    for (TreeWalk walk(*tree_, tree_->root()); const Group* group = walk.next();) found.push_back(group->path);
    return found;
  }

  const Group& at(const std::string& path) {
    const Group* group = tree_->find(path);
    if (group == nullptr) throw std::runtime_error("no group for " + path);
    return *group;
  }
  std::optional<ResolvedLimit> limit(const Group& group, Resource resource) {
    return tree_->rules_of(group).limits_on(device_).enforced[resource];
  }

  test::InlineCgroups cgroups_{"/jobs/a/step", "/jobs/b", "/other/x"};
  Device device_{.name = "mlx5_0", .listed = true};
  test::TempDir folder_;
  std::optional<store::StateLog> state_;
  std::optional<GroupTree> tree_;
  std::optional<Discovery> discovery_;
};

TEST_F(Groups, ALimitKnowsItsOriginAndSetOutranksTheFiles) {
  start(R"({"cgroup": "/jobs/*", "limits": {"qp": 4, "mr": 9}},
           {"cgroup": "/jobs/a", "limits": {"qp": 6}})");
  EXPECT_EQ(limit(at("/jobs/b"), qp)->value, 4);
  EXPECT_EQ(*limit(at("/jobs/a"), qp)->origin,
            (model::LimitOrigin{model::LimitOrigin::Kind::rule, "p.json:3", "/jobs/a"}));
  tree_->set_overrides(at("/jobs/a"), {override_of("qp=1")});
  EXPECT_EQ(limit(at("/jobs/a"), qp)->value, 1);
  EXPECT_EQ(limit(at("/jobs/a"), qp)->origin->kind, model::LimitOrigin::Kind::set);
  EXPECT_EQ(limit(at("/jobs/a"), mr)->origin->source, "p.json:2");
  EXPECT_EQ(limits_above(at("/jobs/a/step"), *tree_, device_)[qp], 1);
}

TEST_F(Groups, AShareLimitsOnceTheDeviceHasAnsweredAndPerCpuFollowsTheCpuset) {
  start(R"({"cgroup": "/jobs/*", "limits": {"qp": "10%", "mr": {"per_cpu": 8}}})");
  const Group& job = at("/jobs/a");
  tree_->context_opened(job, kAlice);
  EXPECT_FALSE(limit(job, qp));
  device_.tables.emplace()[qp] = 500;
  EXPECT_EQ(limit(job, qp)->value, 50);
  EXPECT_EQ(limit(job, mr)->value, 32);
  cgroups_.cpu_count = 1;
  EXPECT_TRUE(tree_->recount_cpus(job));
  EXPECT_EQ(limit(job, mr)->value, 8);

  cgroups_.remove("/jobs/a");
  cgroups_.cpu_count = 128;
  EXPECT_FALSE(tree_->recount_cpus(job));
  EXPECT_EQ(limit(job, mr)->value, 8);
}

TEST_F(Groups, CgroupsThatComeAndGoAreFollowedEvenIfTheirChangesAreLost) {
  start(R"({"cgroup": "/jobs/*", "limits": {"qp": 4}})");
  for (const bool is_lost : {false, true}) {
    cgroups_.make("/jobs/c");
    if (is_lost) cgroups_.lose_changes();
    EXPECT_THAT(settle(), IsEmpty());
    EXPECT_THAT(paths(), testing::Contains("/jobs/c"));
    cgroups_.remove("/jobs/c");
    if (is_lost) cgroups_.lose_changes();
    EXPECT_THAT(settle(), ElementsAre("/jobs/c"));
  }
}

TEST_F(Groups, ARemovedCgroupStaysUntilItsLastContextClosesAndItsSuccessorStartsAfresh) {
  start("");
  const Group& step = at("/jobs/a/step");
  tree_->set_overrides(step, {override_of("qp=1")});
  tree_->context_opened(step, kAlice);
  for (const char* path : {"/jobs/a/step", "/jobs/a"}) cgroups_.remove(path);
  cgroups_.make("/jobs/a/step");
  const std::uint64_t id = step.id;
  settle();
  ASSERT_EQ(tree_->by_id(id), &step);
  EXPECT_TRUE(step.gone);
  EXPECT_FALSE(limit(at("/jobs/a/step"), qp));
  tree_->context_closed(step);
  EXPECT_THAT(settle(), ElementsAre("/jobs/a/step", "/jobs/a"));
  EXPECT_EQ(tree_->root().contexts, 0);
}

TEST_F(Groups, AJobIsOneThatRootMade) {
  cgroups_.make("/system.slice/slurmstepd.scope/job_12/step_0");
  cgroups_.make("/system.slice/slurmstepd.scope/sEKNKTV3WPV500");
  cgroups_.make("/home", false);
  cgroups_.make("/home/slurmstepd.scope/job_13");
  start("");
  EXPECT_EQ(tree_->find_jobs("12").at(0)->kind, model::GroupKind::job);
  EXPECT_EQ(at("/system.slice/slurmstepd.scope/job_12/step_0").job_group(), tree_->find_jobs("12").at(0));
  EXPECT_EQ(tree_->find_jobs("77").at(0)->name, "sEKNKTV3WPV500");
  EXPECT_EQ(at("/home/slurmstepd.scope/job_13").kind, model::GroupKind::cgroup);
}

TEST_F(Groups, ARestartKeepsWhatWasSetAndWhoUsedItAndEndsWhatHasGone) {
  start("");
  tree_->set_overrides(tree_->root(), {override_of("qp=9")});
  tree_->context_opened(tree_->enter_runs(at("/jobs/a"), "1f:mr=2", kAlice), kAlice);
  tree_->context_opened(at("/jobs/b"), kAlice);
  cgroups_.remove("/jobs/b");
  for (int restart = 0; restart < 2; ++restart) {
    start("");
    EXPECT_EQ(limit(tree_->root(), qp)->value, 9);
    EXPECT_EQ(limit(*tree_->find_runs("1f").at(0), mr)->value, 2);
    EXPECT_EQ(at("/jobs/a").owner(), kAlice);
    EXPECT_EQ(at("/jobs/a").started, kNow);
    EXPECT_THAT(paths(), testing::Not(testing::Contains("/jobs/b")));
  }
}

TEST_F(Groups, OnlyAUsersOwnOldestIdleRunsAreForgotten) {
  start("");
  const Group& cgroup = at("/jobs/a");
  tree_->enter_runs(cgroup, "a:qp=1", 0);
  tree_->context_opened(tree_->enter_runs(cgroup, "b:qp=1", kAlice), kAlice);
  tree_->enter_runs(cgroup, "c:qp=1", kAlice);
  for (std::size_t run = 0; run < GroupTree::kMaxIdleRuns; ++run) {
    tree_->enter_runs(cgroup, fmt::format("{:04x}:qp=1", run), kAlice);
  }
  EXPECT_THAT(settle(), ElementsAre("/jobs/a/@run-c"));
}

TEST_F(Groups, ARestartForgetsNoRunThatIsInUse) {
  start("");
  const Group& live = tree_->enter_runs(at("/jobs/a"), "a:qp=1", kAlice);
  tree_->context_opened(live, kAlice);
  state_->put(store::SavedAccount{.id = 1, .group = live.id, .uid = kAlice});
  for (std::size_t number = 0; number < GroupTree::kMaxIdleRuns; ++number) {
    const Group& run = tree_->enter_runs(at("/jobs/a"), fmt::format("{:04x}:qp=1", number), kAlice);
    tree_->context_opened(run, kAlice);
    tree_->context_closed(run);
  }
  start("");
  tree_->enter_runs(at("/jobs/a"), "b:qp=1", kAlice);
  settle();
  EXPECT_EQ(tree_->find_runs("a").size(), 1);
  EXPECT_THAT(tree_->find_runs("0000"), IsEmpty());
}

TEST_F(Groups, AWalkGoesOnWhenItsGroupsAreDestroyed) {
  start(R"({"cgroup": "/jobs/**", "limits": {"qp": 4}})");
  TreeWalk walk(*tree_, at("/jobs"));
  walk.next();
  ASSERT_EQ(walk.next()->path, "/jobs/a");
  for (const char* path : {"/jobs/a/step", "/jobs/a"}) cgroups_.remove(path);
  settle();
  EXPECT_EQ(walk.next()->path, "/jobs/b");
  EXPECT_EQ(walk.next(), nullptr);
}

// An event takes its job's name from the group, and has no labels to find the cluster in later.
TEST_F(Groups, AJobsNameHasItsClusterAlsoAfterARestart) {
  const std::string step = "/system.slice/slurmstepd.scope/job_7/step_0";
  start("");
  ASSERT_TRUE(tree_->label_job({.job = "7", .labels = {{"cluster", "north"}}}));
  cgroups_.make(step);
  EXPECT_EQ(at(step).job_name().cluster, "north");
  start("");
  EXPECT_EQ(at(step).job_name().cluster, "north");
}

}  // namespace
}  // namespace rdmacg::daemon
