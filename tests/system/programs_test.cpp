// Real programs, unmodified, by every route to the kernel.
#include <fmt/format.h>

#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using SlowPrograms = Guest;
using ProgramsShimOnly = Guest;

const Environment kUcx{{"UCX_NET_DEVICES", "rxe0:1"},
                       {"UCX_TLS", "rc_verbs,ud_verbs,self"},
                       {"UCX_IB_GID_INDEX", "1"},
                       {"UCX_UD_VERBS_ETH_DGID_CHECK", "n"}};

// Two ranks of Open MPI.
Spawn over_ucx(Spawn spawn) {
  const auto words = split(
      "timeout 200 mpirun --allow-run-as-root --oversubscribe -np 2 --mca pml ucx --mca btl self --mca osc ucx "
      "--mca pml_ucx_tls any --mca pml_ucx_devices any",
      " ");
  spawn.argv = {words.begin(), words.end()};
  spawn.argv.push_back(compiled("mpi_sends", "ompi-c"));
  spawn.env.insert(kUcx.begin(), kUcx.end());
  return spawn;
}

struct Pair {
  const char* name;
  const char* server;
  const char* client;
  const char* listening;  // a command that succeeds once the server waits for its client
};

class EachProgram : public Guest, public testing::WithParamInterface<Pair> {
 protected:
  Subprocess launch(const std::string& path, std::string_view command) {
    const auto words = split(command, " ");
    Spawn spawn = metered(path, {words.begin(), words.end()});
    spawn.env["LD_PRELOAD"] = program("libstep-recorder.so") + ":" + spawn.env["LD_PRELOAD"];
    spawn.env["STEP_FLAG"] = flag_of(path);
    return Subprocess(spawn);
  }

  [[nodiscard]] std::string flag_of(const std::string& path) const {
    return flags_.path() + path.substr(path.rfind('/'));
  }

  // Compares the counts if the process waits after a command, and lets it go on.
  void step(const std::string& path) {
    if (access(flag_of(path).c_str(), F_OK) != 0) return;
    for (const char* device : {"rxe0", "rxe1"}) {
      const Counts kernel = kernel_counts(path, device);
      EXPECT_EQ(our_counts(path, device), kernel) << path << " on " << device << " at step " << steps_;
      most_ = std::max(most_, kernel[1]);
    }
    ++steps_;
    rmdir(flag_of(path).c_str());
  }

  TempDir flags_;
  int steps_ = 0;
  long most_ = 0;
};

TEST_P(EachProgram, SucceedsAndIsCountedAsTheKernelCountsAtEveryStep) {
  start(R"({"cgroup": "/test/*", "limits": {"hca_object": 1000}})");
  Subprocess server = launch("/test/server", GetParam().server);
  Subprocess wait_for_server({.argv = {"sh", "-c", fmt::format("until {}; do sleep 0.3; done", GetParam().listening)}});
  std::optional<Subprocess> client;
  for (const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(4);
       server.running() || (client && client->running()); usleep(2000)) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline) << server.err() << (client ? client->err() : "");
    if (!client && !wait_for_server.running()) client = launch("/test/client", GetParam().client);
    step("/test/server");
    step("/test/client");
  }
  EXPECT_EQ(server.wait(), 0) << server.out() << server.err();
  ASSERT_TRUE(client);
  EXPECT_EQ(client->wait(), 0) << client->out() << client->err();
  EXPECT_THAT(server.err() + client->err(), Not(HasSubstr("rdmacg")));
  EXPECT_GE(most_, 4);
  EXPECT_GE(steps_, 16);
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(holds("/test", {0, 0})); }));
  // The shim does not see a job connect, so what it tried before that stays, as harmless.
  for (const Json& event : Json(daemon_.json({"why", "/test"})["events"]))
    EXPECT_TRUE(!has_kernel_meter() && event.at("finding") == "inline_probe") << event;
  EXPECT_THAT(daemon_.log(), Not(HasSubstr("this driver's most")));
}

std::string name_of_pair(const testing::TestParamInfo<Pair>& test) { return test.param.name; }

INSTANTIATE_TEST_SUITE_P(Programs, EachProgram,
                         testing::Values(Pair{"rc_pingpong", "ibv_rc_pingpong -d rxe0 -g 1 -n 20 -e",
                                              "ibv_rc_pingpong -d rxe0 -g 1 -n 20 -e 192.0.2.1",
                                              "ss -ltn | grep -q :18515"}),
                         name_of_pair);

INSTANTIATE_TEST_SUITE_P(
    SlowPrograms, EachProgram,
    testing::Values(Pair{"ud_pingpong", "ibv_ud_pingpong -d rxe0 -g 1 -s 256 -n 20",
                         "ibv_ud_pingpong -d rxe0 -g 1 -s 256 -n 20 192.0.2.1", "ss -ltn | grep -q :18515"},
                    Pair{"ib_write_bw", "ib_write_bw -d rxe0 -x 1 -n 20 -s 1024 -q 4 -F -p 18516",
                         "ib_write_bw -d rxe0 -x 1 -n 20 -s 1024 -q 4 -F -p 18516 192.0.2.1",
                         "ss -ltn | grep -q :18516"},
                    Pair{"rping", "rping -s -a 192.0.2.1 -C 3", "rping -c -a 192.0.2.1 -C 3",
                         "rdma res show cm_id | grep -q LISTEN"},
                    Pair{"ucx_perftest", "ucx_perftest",
                         "ucx_perftest 192.0.2.1 -t am_lat -x rc_verbs -d rxe0:1 -D bcopy -n 20 -w 2",
                         "ss -ltn | grep -q :13337"},
                    Pair{"fi_pingpong", "fi_pingpong -p verbs -e msg -d rxe0 -I 5 -S 64",
                         "fi_pingpong -p verbs -e msg -d rxe0 -I 5 -S 64 192.0.2.1", "ss -ltn | grep -q :47592"}),
    name_of_pair);

TEST_F(SlowPrograms, AHealthyRunOfOpenMpiOverUcxLeavesNothingToExplain) {
  start();
  const Outcome outcome = run(over_ucx(metered("/test/job", {})));
  ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_EQ(daemon_.json({"why", "/test/job"})["events"], Json::array());
}

TEST_F(SlowPrograms, PyverbsIsCounted) {
  start();
  Subprocess script(metered("/test/job", {"/usr/bin/python3", program("pyverbs_objects.py")}));
  ASSERT_EQ(script.read_line(), "ready");
  EXPECT_TRUE(holds("/test/job", {1, 4}));
  EXPECT_EQ(script.wait(), 0) << script.err();
  EXPECT_TRUE(holds("/test/job", {0, 0}));
}

TEST_F(ProgramsShimOnly, NoWayOfLoadingLibibverbsEscapes) {
  start(R"({"cgroup": "/test/job", "limits": {"pd": 3}})");
  // The plugin is found only through the loader's RUNPATH.
  for (const char* route : {"dlvsym", "deepbind", "libverbs-plugin.so"})
    EXPECT_EQ(run(metered("/test/job", {program("loader"), route})).out, "3\n") << route;
}

TEST_F(ProgramsShimOnly, TwoCopiesOfTheShimChargeOnce) {
  start();
  const TempDir folder;
  Spawn spawn = metered("/test/job", {program("puppet")});
  must_run(fmt::format("cp {} {}", spawn.env["LD_PRELOAD"], folder.path()));
  spawn.env["LD_PRELOAD"] += ":" + folder.path() + "/librdmacg-shim.so";
  const Puppet puppet = prepared(spawn);
  EXPECT_TRUE(holds("/test/job", {1, 2}));
}

TEST_F(ProgramsShimOnly, MpiPassesUnderTheSuggestedPolicyAndEndsPromptlyAtHalf) {
  const auto mpi_job = [&](const std::string& path) {
    Outcome outcome = run(over_ucx(metered(path, {})));
    remove_cgroup(path);
    return outcome;
  };
  start(R"({"cgroup": "/test/job*", "mode": "observe", "limits": {"qp": 1}})");
  const Outcome observed = mpi_job("/test/job1");
  ASSERT_EQ(observed.status, 0) << observed.out << observed.err;
  EXPECT_THAT(observed.err, Not(HasSubstr("rdmacg")));
  EXPECT_GE(daemon_.json({"history"})["history"][0]["devices"]["rxe0"]["qp"]["would_refuse"], 1);

  const Outcome suggested = daemon_.ctl({"suggest"});
  EXPECT_THAT(suggested.err, HasSubstr("25% headroom"));
  daemon_.write_policy(suggested.out);
  ctl({"reload"});
  const Outcome enforced = mpi_job("/test/job2");
  EXPECT_EQ(enforced.status, 0) << enforced.err;
  EXPECT_THAT(enforced.out, HasSubstr("received 8"));
  EXPECT_THAT(enforced.err, Not(HasSubstr("rdmacg")));

  Json policy = Json::parse(suggested.out);
  const long peak = daemon_.json({"history"})["history"][0]["devices"]["rxe0"]["qp"]["peak"];
  policy["rules"][0]["limits"]["qp"] = peak / 2;
  policy["rules"][0]["terminate_after"] = 100;
  daemon_.write_policy(policy.dump());
  ctl({"reload"});
  const Outcome halved = mpi_job("/test/job3");
  EXPECT_THAT(halved.status, testing::AllOf(testing::Ne(0), testing::Ne(124)));
  EXPECT_THAT(halved.err, testing::ContainsRegex("refused [a-z_]+ on rxe0: /test/job3 holds [0-9]+ of [0-9]+"));
}

TEST_F(ProgramsShimOnly, TerminateAfterEndsUcxWhenItSpins) {
  start(R"({"cgroup": "/test/job", "limits": {"mr": 0}, "terminate_after": 50})");
  Spawn spawn = metered("/test/job", {"ucx_info", "-w", "-u", "t"});
  spawn.env.insert(kUcx.begin(), kUcx.end());
  const Outcome outcome = run(spawn);
  EXPECT_EQ(outcome.status, 128 + SIGKILL);
  EXPECT_THAT(outcome.err, HasSubstr("ending the process after 50 refusals in a row (terminate_after): refused mr on "
                                     "rxe0: /test/job holds 0 of 0"));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("terminate_after ended it"));
}

}  // namespace
}  // namespace rdmacg::test
