// Every reply has the types that io.rdmacg.varlink gives it.
#include <regex>

#include "base/files.h"
#include "base/text.h"
#include "tests/support/connection.h"
#include "tests/support/interface_check.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Interface : public Guest {
 protected:
  void expect_typed(const std::string& method, const Json& parameters = Json::object()) {
    EXPECT_THAT(check_.faults(method, call(daemon_.runtime_dir(), method, parameters)), IsEmpty()) << parameters;
  }

  // Jobs that meet each kind of limit, and a process of each kind that audit reports.
  std::vector<Puppet> fill_the_node() {
    const std::string job_path = "/test/slurmstepd.scope/job_7";
    std::vector<Puppet> puppets;
    for (const std::string& path : {job_path, std::string("/test/slurmstepd.scope/sEKNKTV3WPV500")}) {
      Puppet& puppet = puppets.emplace_back(job(path, kAlice));
      for (const char* command : {"make qp 3", "make mr 2", "make bad_cq", "make srq 3", "make ah 99"}) puppet(command);
      puppet.must("free ah 99");
    }
    puppets.push_back(prepared({{program("puppet")}, {}, cgroup_dir(job_path), {}, {}}));
    puppets.push_back(prepared(
        metered(job_path, {"bwrap", "--dev-bind", "/", "/", "--tmpfs", daemon_.runtime_dir(), program("puppet")})));
    puppets.emplace_back(job("/test/outside"))("make srq");
    puppets.front().must("make-past-shim");
    return puppets;
  }

  InterfaceCheck check_{read_value(product_path("share/rdmacg/io.rdmacg.varlink"))};
};

TEST_F(Interface, EveryReplyHasItsTypesAndEveryFieldIsSeen) {
  write_file(daemon_.runtime_dir() + "/state.jsonl", "damaged\n");
  start(R"({"cgroup": "@slurm-job", "limits": {"qp": 2}, "backstop": {"hca_object": 30}, "terminate_after": 999},
           {"cgroup": "@slurm-job", "match": {"account": "a"}, "may_request": {"pd": "1%", "qp": 9}, "may_use_reserve": true},
           {"cgroup": "@slurm-job", "match": {"account": "b"}, "limits": {"qp": 3}},
           {"cgroup": "@slurm-job", "mode": "observe", "limits": {"mr": 1}},
           {"cgroup": "/test/slurmstepd.scope", "limits": {"qp": 99}},
           {"cgroup": "/", "device": "absent", "limits": {"qp": 1}},
           {"cgroup": "/", "backstop": {"hca_object": 1000}})",
        R"("devices": [{"device": "rxe0", "capacity": {"srq": 4}, "guarantee": {"srq": 2}}],)");
  expect_typed("Label",
               {{"job", "7"}, {"labels", {{"account", "a"}, {"array", "6_1"}, {"cluster", "c"}}}, {"request", "pd=9"}});
  Connection follower(fmt::format("{}/{}", daemon_.runtime_dir(), kControlSocket), SOCK_STREAM);
  follower.reply_to(R"({"method": "io.rdmacg.ListEvents", "more": true})");
  {
    const std::vector<Puppet> puppets = fill_the_node();
    must_run("echo rxe0 hca_object=500 >" + cgroup_dir("/test/slurmstepd.scope/job_7/rdma.max"));
    for (const char* method : {"Status", "ListProcesses", "ListEvents", "Audit", "Describe", "Reload", "ListDevices",
                               "ListOwnPorts", "Disable", "Enable"}) {
      expect_typed(method);
    }
    expect_typed("SetMeasured", {{"device", "rxe1"}, {"table", "cq"}, {"size", 9999}});
    expect_typed("Set", {{"job", "7"}, {"limits", {{"srq", "9"}}}});
    expect_typed("Explain", {{"job", "7"}});
    expect_typed("Explain", {{"cgroup", "/test/outside"}});
    expect_typed("Explain", {{"job", "sEKNKTV3WPV500"}});
    expect_typed("Label", {{"job", "7"}, {"request", "pd=99999999"}});
    write_policy(R"({"cgroup": "@slurm-job", "limits": {"qp": 1}})");
    expect_typed("PreviewReload");
    expect_typed("Status", {{"job", "7"}, {"brief", true}, {"timeline", true}});
    EXPECT_THAT(check_.faults("ListEvents", follower.next_message()), IsEmpty());
    for (const char* method : {"Status", "ListProcesses", "ListEvents", "Describe", "Reload"}) {
      EXPECT_THAT(check_.faults(method, call_as(kAlice, daemon_.runtime_dir(), method)), IsEmpty());
    }
    // The kernel meter gives every record its peak. Under the shim, a job that ends before a sample has no timeline.
    EXPECT_TRUE(has_kernel_meter() || eventually([&] {
                  return contains(read_value(daemon_.runtime_dir() + "/state.jsonl"), R"("use":{"rxe)");
                }));
  }
  for (const bool save : {false, true}) {
    expect_typed("Set", {{"cgroup", "/test"}, {"limits", {{"qp", "max"}, {"mr", "5"}}}, {"save", save}});
  }
  expect_typed("Unset", {{"cgroup", "/test"}});
  remove_cgroup("/test");
  expect_typed("ListHistory", {{"timeline", true}});

  expect_typed("Status", {{"cgroup", "/test"}});
  expect_typed("Set", {{"cgroup", "/"}, {"limits", {{"qps", "1"}}}});
  must_run(fmt::format("cd $(dirname {}); rm -r policy.d; touch policy.d", daemon_.policy_path()));
  expect_typed("Set", {{"cgroup", "/"}, {"limits", {{"qp", "1"}}}, {"save", true}});
  must_run(fmt::format("mkdir -p {}/disabled/in-the-way", daemon_.state_dir()));
  for (const char* method : {"Disable", "Enable"}) expect_typed(method);
  std::set<std::string> unseen = check_.unseen();
  const std::regex of_the_other_meter(
      has_kernel_meter() ? "(Audit.mismatches|Audit.unmetered|(Mismatch|Unmetered)[.].*)" : "Describe.meter_gates");
  std::erase_if(unseen, [&](const std::string& field) { return std::regex_match(field, of_the_other_meter); });
  // The host's History test and KernelThreeNodes check these, and tests/kubernetes/run reads a pod's own ports.
  const std::regex of_connections(
      ".*[.](connections|peers|port_changes)|(Connections|Exit|Peer|PortChange|OwnPort|ListOwnPorts)[.].*");
  std::erase_if(unseen, [&](const std::string& field) { return std::regex_match(field, of_connections); });
  // Other tests check these: they take the stand-in for the kernel, a meter that fails, or another cause of failure.
  EXPECT_THAT(unseen,
              ElementsAre("Audit.backstop_problems", "Audit.errors", "Audit.unknown_commands", "BackstopProblem.cgroup",
                          "BackstopProblem.problem", "BackstopProblem.remedy", "Busy.message", "Describe.meter_problem",
                          "Event.hard_limit", "Event.kernel_log", "Event.limit_key", "Event.place", "Event.table",
                          "Event.unit", "Table.ceiling", "Table.resource", "UnknownCommand.command",
                          "UnknownCommand.description", "UnknownCommand.device", "UnknownCommand.pid"));
}

}  // namespace
}  // namespace rdmacg::test
