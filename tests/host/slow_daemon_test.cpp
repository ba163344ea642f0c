// A shim waits for a daemon that is slow, gives up on one that is lost, and takes its signals meanwhile.
#include "tests/host/fixture.h"
#include "tests/host/mock_daemon.h"
#include "tests/support/connection.h"

namespace rdmacg::test {
namespace {

class SlowDaemon : public testing::Test {
 protected:
  SlowDaemon() { daemon_.start_heartbeat(); }

  // By default, longer than a shim waits for a daemon that has no heartbeat. The shim looks at its clock five times a
  // second, and gets to do so before and after the skip.
  void be_slow(std::chrono::seconds time = std::chrono::seconds(3)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    daemon_.skip(time);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  }

  // Returns once the job waits for the answer to its open.
  void take_open() {
    daemon_.bind();
    daemon_.listen();
    job_.write_line("open rxe0");
    daemon_.accept();
    EXPECT_EQ(daemon_.receive().type, RequestType::open);
  }

  // A job that had given up would have opened the device.
  void expect_a_refusal_to_hold() {
    daemon_.accept();
    EXPECT_EQ(daemon_.receive().type, RequestType::open);
    daemon_.answer({.verdict = Verdict::refused});
    EXPECT_EQ(job_.answer(), refused_after(0));
  }

  MockDaemon daemon_;
  Puppet job_{{.argv = {PUPPET},
               .env = {{kRuntimeDirVariable, daemon_.runtime_dir()},
                       {"LD_PRELOAD", product_path("lib/librdmacg-shim.so") + ":" STANDIN_LIBRARY ":" SKIPPING_CLOCK},
                       {"SYSFS_PATH", STANDIN_SYSFS}}}};
};

TEST_F(SlowDaemon, ALateRefusalHolds) {
  take_open();
  be_slow();
  daemon_.answer({.verdict = Verdict::refused});
  EXPECT_EQ(job_.answer(), refused_after(0));
}

TEST_F(SlowDaemon, ALateGrantOpensTheDeviceUnderDeny) {
  write_file(daemon_.runtime_dir() + "/" + kDenyFlag, "");
  take_open();
  be_slow();
  daemon_.answer({});
  EXPECT_EQ(job_.answer(), done());
  EXPECT_EQ(job_.err(), "");
}

TEST_F(SlowDaemon, IsAwaitedWhileItStarts) {
  job_.write_line("open rxe0");
  be_slow();
  daemon_.bind();
  be_slow();
  daemon_.listen();
  expect_a_refusal_to_hold();
}

TEST_F(SlowDaemon, IsAwaitedWhileItsBacklogIsFull) {
  daemon_.bind();
  daemon_.listen(0);
  const Connection other(daemon_.runtime_dir() + "/" + kShimSocket, SOCK_SEQPACKET);
  job_.write_line("open rxe0");
  be_slow();
  daemon_.accept();
  expect_a_refusal_to_hold();
}

TEST_F(SlowDaemon, IsAwaitedAgainWhenItsHeartbeatReturns) {
  daemon_.stop_heartbeat();
  daemon_.bind();
  EXPECT_EQ(job_("open rxe0"), done());
  daemon_.start_heartbeat();
  job_.write_line("open rxe0");
  be_slow();
  daemon_.listen();
  expect_a_refusal_to_hold();
}

TEST_F(SlowDaemon, IsLostWhenItsHeartbeatStops) {
  take_open();
  daemon_.stop_heartbeat();
  EXPECT_EQ(daemon_.receive().type, RequestType::gave_up);
  EXPECT_EQ(job_.answer(), done());
}

TEST_F(SlowDaemon, IsLostAfterAMinuteInSpiteOfItsHeartbeat) {
  take_open();
  be_slow(std::chrono::seconds(40));
  EXPECT_FALSE(daemon_.has_request());
  // The job may have been too late to see the first skip.
  for (int skips = 0; skips < 10 && !daemon_.has_request(); ++skips) be_slow(std::chrono::seconds(20));
  ASSERT_TRUE(daemon_.has_request());
  EXPECT_EQ(job_.answer(), done());
  EXPECT_EQ(daemon_.receive().type, RequestType::gave_up);
}

TEST_F(SlowDaemon, AJobThatWaitsForItCanBeTerminated) {
  take_open();
  job_.signal(SIGTERM);
  EXPECT_EQ(job_.wait(), 128 + SIGTERM);
  // It ended in the wait, and so hung up without giving up first.
  EXPECT_THROW(daemon_.receive(), std::runtime_error);
}

TEST_F(SlowDaemon, AHandlerRunsDuringTheWaitAndGetsAnAnswerOfItsOwn) {
  job_.must(fmt::format("handle open {}", SIGINT));
  take_open();
  job_.signal(SIGINT);
  EXPECT_EQ(job_.read_line(), "handling");
  daemon_.answer({.verdict = Verdict::refused});
  EXPECT_EQ(daemon_.receive().type, RequestType::open);
  daemon_.answer({});
  EXPECT_EQ(job_.answer(), done());
  EXPECT_EQ(job_.answer(), refused_after(0));
}

}  // namespace
}  // namespace rdmacg::test
