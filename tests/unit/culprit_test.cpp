// Which of a job's nodes is at fault, and what is kept to tell that.
#include "cli/why/culprit.h"

#include <gmock/gmock.h>

#include "cli/why/choice.h"
#include "daemon/connections/connection_log.h"

namespace rdmacg::test {
namespace {

using testing::ElementsAre;

WallTime at(int second) { return WallTime(std::chrono::hours(1) + std::chrono::seconds(second)); }

class Nodes : public testing::Test {
 protected:
  void fail(const char* host, int second, model::Cause cause, const char* finding, pid_t pid = 1) {
    events_.push_back(
        {.time = at(second), .last_time = at(second), .cause = cause, .pid = pid, .finding = finding, .host = host});
  }
  void time_out(const char* host, int second, pid_t pid = 1) {
    fail(host, second, model::Cause::transport, "retries_exceeded", pid);
  }
  void end(const char* host, int second, int status, pid_t pid = 1) {
    nodes_.emplace(host, model::Connections{.exits = {{at(second), pid, "rank", status}}});
  }

  std::string blamed() {
    std::ranges::stable_sort(events_, {}, &model::Event::time);
    return cli::find_culprit(events_, nodes_).value_or(cli::Culprit{"nobody"}).host;
  }

  std::vector<model::Event> events_;
  cli::NodeConnections nodes_;
};

TEST_F(Nodes, APortThatLostItsAddressIsBlamedAndOneThatOnlyCameUpIsNot) {
  time_out("a", 100);
  nodes_.emplace("b", model::Connections{.port_changes = {{at(98), "d/1", "came up", model::PortChange::Kind::state}}});
  EXPECT_EQ(blamed(), "nobody");
  nodes_.emplace("c", model::Connections{.port_changes = {{at(99), "d/1", "lost one", model::PortChange::Kind::gid}}});
  EXPECT_EQ(blamed(), "c");
}

TEST_F(Nodes, AVictimThatEndsFirstIsNoCulpritAndNorIsARankThatItsLauncherEndsLater) {
  time_out("a", 100);
  end("a", 100, 1);
  end("b", 105, 137);
  EXPECT_EQ(blamed(), "nobody");
  fail("c", 100, model::Cause::transport, "port_lost");
  EXPECT_EQ(blamed(), "c");
}

TEST_F(Nodes, ARankThatFailsIsBlamedThoughAnotherOfItsNodeTimesOutOnIt) {
  end("b", 90, 139, 7);
  time_out("b", 100, 8);
  time_out("a", 101);
  EXPECT_EQ(blamed(), "b");
}

TEST_F(Nodes, ARefusalCountsIfAFailureFollowsItSoon) {
  time_out("a", 400);
  fail("c", 10, model::Cause::limit, "");
  EXPECT_EQ(blamed(), "c");
  end("b", 390, 1);
  EXPECT_EQ(blamed(), "b");
  fail("d", 389, model::Cause::memlock, "memlock");
  EXPECT_EQ(blamed(), "d");
}

TEST_F(Nodes, ARankThatLeavesEarlyIsBlamedButNotTheEndOfAnEarlierStep) {
  time_out("a", 400);
  end("b", 100, 0);
  EXPECT_EQ(blamed(), "nobody");
  end("c", 395, 0);
  EXPECT_EQ(blamed(), "c");
}

TEST(ConnectionLog, KeepsTheLatestPeersAndOfEachBurstOfExitsTheFirstAndTheFirstBadOne) {
  daemon::ConnectionLog log;
  for (int peer = 0; peer < 1000; ++peer) log.add_peer(std::to_string(peer), at(peer));
  EXPECT_EQ(log.report().peers.size(), 32);
  EXPECT_EQ(log.report().peers.back().address, "999");
  EXPECT_TRUE(log.report().has_more_peers);

  for (const auto& [second, status] : {std::pair{0, 0}, {1, 0}, {2, 1}, {3, 2}, {60, 0}, {61, 0}})
    log.add_exit(0, {at(second), second, "rank", status});
  std::vector<pid_t> kept;
  for (const model::Exit& exit : log.report().exits) kept.push_back(exit.pid);
  EXPECT_THAT(kept, ElementsAre(0, 2, 60));
}

TEST(ConnectionLog, AContextThatWasClosedIsNoExitOfAProcessThatGoesOn) {
  daemon::ConnectionLog log;
  log.add_exit(1, {at(0), 7});
  log.add_exit(2, {at(1), 7});
  EXPECT_THAT(log.report().exits, ElementsAre(model::Exit{at(1), 7}));
  log.note_going_on(7);
  EXPECT_THAT(log.report().exits, testing::IsEmpty());
}

TEST(ConnectionLog, AFailedQpHasEveryPeerThatFitsAndIsBlamedOnce) {
  daemon::ConnectionLog log;
  log.add_qp({1, 1}, {7, 17, "a", "rail0"});
  log.add_qp({1, 2}, {7, 17, "b", "rail0"});
  log.add_qp({1, 3}, {7, 18, "c", "rail0"});
  log.add_qp({1, 4}, {7, 19, "d", "rail0"});
  log.add_qp({2, 1}, {7, 18, "e", "rail1"});
  log.drop_qp({1, 4});
  const auto failed = [&](Count peer_number) { return log.take_failed("rail0", {7, 1, peer_number, peer_number}); };
  EXPECT_THAT(failed(17), ElementsAre("a", "b"));
  EXPECT_THAT(failed(18), ElementsAre("c"));
  for (const Count stopped : {17, 18, 19}) EXPECT_THAT(failed(stopped), testing::IsEmpty());
}

TEST(Overcome, ADeviceThatAJobWasNotGivenOrAPortInUseIsNoFailureOnceItHasConnected) {
  for (const model::Cause cause : {model::Cause::access, model::Cause::connection}) {
    const model::Event event{.last_time = at(10), .cause = cause};
    EXPECT_FALSE(cli::is_overcome(event, {.peers = {{"a", at(9)}}}));
    EXPECT_TRUE(cli::is_overcome(event, {.peers = {{"a", at(11)}}}));
  }
  const model::Event to_another{.last_time = at(10), .cause = model::Cause::connection, .request = {{"dgid", "b"}}};
  EXPECT_FALSE(cli::is_overcome(to_another, {.peers = {{"a", at(11)}}}));
}

}  // namespace
}  // namespace rdmacg::test
