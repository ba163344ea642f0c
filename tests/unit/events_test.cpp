#include <gmock/gmock.h>

#include "daemon/events/diagnosis.h"
#include "daemon/events/event_log.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;
using model::Cause;
using testing::ElementsAre;

const Device& adapter() {
  static const Device kAdapter = [] {
    Device device;
    device.name = "mlx5_0";
    return device;
  }();
  return kAdapter;
}

Failure failed(int error, Resource resource = Resource::mr, Count bytes = 4096) {
  return {.pid = 7,
          .uid = 1501,
          .cgroup = "/job",
          .device = &adapter(),
          .resource = resource,
          .amount = 1,
          .bytes = bytes,
          .error = error};
}

Failure refused(pid_t pid = 7) {
  Failure failure = failed(0, Resource::qp);
  failure.kind = Failure::Kind::refused;
  failure.pid = pid;
  failure.breach = model::Breach{4, 4, "/job"};
  return failure;
}

Holding holding(Count count, const char* cgroup, pid_t pid) { return {count, {cgroup, "", 1501, pid, "app"}}; }

TEST(Diagnosis, ARefusalNamesItsLimitAndTheLargestHoldersByCgroup) {
  const model::Event event =
      event_of_breach(refused(), {holding(1, "/job/a", 1), holding(1, "/job/b", 2), holding(2, "/job/b", 3)});
  EXPECT_EQ(event.cause, Cause::limit);
  EXPECT_EQ(event.message, "refused qp on mlx5_0: /job holds 4 of 4");
  ASSERT_EQ(event.holders->size(), 2);
  EXPECT_EQ(event.holders->front().count, 3);
  EXPECT_EQ(event.holders->front().identity->pid, 3);
}

TEST(Diagnosis, MemlockIsTheCauseOnlyIfTheCreateWouldPassIt) {
  const auto cause = [](int error, Count bytes) {
    Failure failure = failed(error, Resource::mr, bytes);
    failure.snapshot = {.locked_memory = {.soft = 8192, .hard = 8192, .used = 4096}};
    return diagnose(failure, {}).event.cause;
  };
  EXPECT_EQ(cause(ENOMEM, 4096), Cause::error);
  EXPECT_EQ(cause(ENOMEM, 8192), Cause::memlock);
  EXPECT_EQ(cause(EFAULT, 8192), Cause::bad_memory);
}

TEST(Diagnosis, TheUseAtTheMomentOutranksThatOfLater) {
  Evidence evidence;
  evidence.device.tables[Resource::mr] = {.used = 100, .capacity = 1000};
  Failure failure = failed(EINVAL);
  EXPECT_EQ(diagnose(failure, evidence).event.cause, Cause::error);
  failure.snapshot = {.device_use = 990};
  EXPECT_EQ(diagnose(failure, evidence).event.breach, (model::Breach{1000, 990}));
  failure.error = EPERM;
  EXPECT_EQ(diagnose(failure, evidence).event.cause, Cause::error);
}

class Events : public testing::Test {
 protected:
  void record(const Failure& failure, int times = 1) {
    for (int i = 0; i < times; ++i) {
      if (!log_.add_repeat(failure)) log_.add(failure, event_of_breach(failure, {}));
    }
  }
  void pass(std::chrono::seconds time) {
    now_ += time;
    log_.tick();
  }

  WallTime now_{1'800'000'000s};
  std::map<std::int64_t, model::Event> stored_;
  std::vector<Count> announced_;
  EventLog log_{[this] { return now_; },
                {.store = [this](const model::Event& event) { stored_[event.id] = event; },
                 .announce = [this](const model::Event& event) { announced_.push_back(event.count); }}};
};

TEST_F(Events, RepeatsAreAnnouncedEverMoreRarelyAndAddUp) {
  for (int second = 0; second < 30; ++second) {
    record(refused(), 10);
    pass(1s);
  }
  log_.announce_all();
  EXPECT_THAT(announced_, ElementsAre(1, 9, 40, 160, 90));
  ASSERT_EQ(stored_.size(), 1);
  EXPECT_EQ(stored_.begin()->second.total, 300);
}

TEST_F(Events, AQuietMinuteEndsAnEventAndSoDoesAClockThatIsSetBack) {
  for (const auto step : {59s, 60s, -3600s}) {
    record(refused());
    pass(step);
  }
  EXPECT_EQ(log_.tick(), std::nullopt);
  ASSERT_EQ(stored_.size(), 2);
  EXPECT_EQ(stored_.begin()->second.total, 2);
}

TEST_F(Events, ThousandsOfProcessesAreHundredsOfEventsWithTheExactCount) {
  for (pid_t pid = 1; pid <= 5000; ++pid) record(refused(pid));
  log_.store_all();
  Count total = 0;
  for (const auto& [id, event] : stored_) total += event.total;
  EXPECT_EQ(total, 5000);
  EXPECT_EQ(stored_.size(), 257);
}

TEST_F(Events, AreMergedAcrossTheCgroupsOfOneWorkloadAndNeverAcrossWorkloads) {
  for (const bool is_one_workload : {false, true}) {
    for (pid_t pid = 1; pid <= 4096; ++pid) {
      Failure failure = refused(pid);
      failure.group = 100 + pid;
      failure.workload = is_one_workload ? 7 : failure.group;
      record(failure);
    }
    log_.store_all();
    EXPECT_EQ(std::exchange(stored_, {}).size(), is_one_workload ? 1025 : 4096);
    pass(60s);
  }
}

TEST_F(Events, OneErrnoWithTwoCausesIsTwoEvents) {
  for (const char* finding : {"cq_size", "comp_vector", "cq_size"}) {
    if (!log_.add_repeat(failed(EINVAL), finding)) log_.add(failed(EINVAL), {.finding = finding});
  }
  log_.store_all();
  ASSERT_EQ(stored_.size(), 2);
  EXPECT_EQ(stored_.begin()->second.total, 2);
}

}  // namespace
}  // namespace rdmacg::daemon
