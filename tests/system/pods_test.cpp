// Pods as the daemon sees them: cgroups and log folders as a kubelet makes them, and labels as the agent sends them.
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;

constexpr const char* kFirstUid = "0f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b";
constexpr const char* kSecondUid = "1f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b";
constexpr const char* kStaticUid = "2f3a9c1e7b2d4e5f8a6b1c2d3e4f5a6b";

class Pods : public Guest {
 protected:
  Pods() {
    start(R"({"cgroup": "@pod", "limits": {"ah": 5}},
             {"cgroup": "@pod", "match": {"namespace": "team"}, "limits": {"ah": 3}, "may_request": {"ah": 9}},
             {"cgroup": "@pod", "match": {"namespace": "lab", "service_account": "large"}, "limits": {"ah": 7}},
             {"cgroup": "@container", "match": {"priority_class": "high"}, "limits": {"ah": "max"}})");
  }
  ~Pods() override { std::filesystem::remove_all("/var/log/pods"); }

  static std::string path_of(const std::string& uid) { return "/test/kubepods/burstable/pod" + uid; }

  // In the kubelet's order.
  Puppet start_pod(std::string name, const std::string& uid) {
    cgroup(path_of(uid));
    std::ranges::replace(name, '/', '_');
    std::filesystem::create_directories(fmt::format("/var/log/pods/{}_{}", name, uid));
    return job(path_of(uid) + "/container");
  }

  void label(const std::string& name, const std::string& uid, Json labels = Json::object(),
             const std::string& request = "") {
    labels["owner"] = "team/Job/train";
    const Json reply =
        call(daemon_.runtime_dir(), "Label", {{"job", name}, {"sluid", uid}, {"labels", labels}, {"request", request}});
    ASSERT_FALSE(reply.contains("error")) << reply;
  }

  static long room_of(Puppet& puppet) {
    const long made = puppet("make ah 99").count;
    puppet.must("free ah 99");
    return made;
  }
};

TEST_F(Pods, ANamespaceBindsWithNoAgentAndOtherLabelsGiveTheLoosestLimitUntilItTells) {
  Puppet team = start_pod("team/a", kFirstUid);
  Puppet lab = start_pod("lab/b", kSecondUid);
  Puppet other = start_pod("other/c", kStaticUid);
  EXPECT_EQ(room_of(team), 9);
  EXPECT_EQ(room_of(lab), 7);
  EXPECT_EQ(room_of(other), 5);
  label("team/a", kFirstUid);
  label("lab/b", kSecondUid, {{"service_account", "default"}});
  label("other/c", kStaticUid, {{"service_account", "large"}, {"priority_class", "high"}, {"namespace", "lab"}},
        "ah=99");
  EXPECT_EQ(room_of(team), 3);
  EXPECT_EQ(room_of(lab), 5);
  EXPECT_EQ(room_of(other), 5);
}

TEST_F(Pods, LabelsWaitForTheCgroupThroughARestartAndAreNotThoseOfTheLastPodOfThatName) {
  label("team/web-0", kFirstUid, Json::object(), "ah=6");
  daemon_.stop();
  daemon_.start();
  Puppet first = start_pod("team/web-0", kFirstUid);
  EXPECT_EQ(room_of(first), 6);
  label("team/web-0", kSecondUid);
  call(daemon_.runtime_dir(), "Label", {{"job", "team/web-0"}, {"sluid", kFirstUid}, {"ended", true}});
  Puppet second = start_pod("team/web-0", kSecondUid);
  EXPECT_EQ(room_of(second), 3);
  EXPECT_EQ(room_of(first), 6);
}

TEST_F(Pods, APodThatClaimsToMirrorAnotherChangesNothingForIt) {
  label("team/static", kStaticUid, Json::object(), "ah=6");
  label("other/forger", kStaticUid, Json::object(), "ah=1");
  Puppet pod = start_pod("team/static", kStaticUid);
  EXPECT_EQ(room_of(pod), 6);
  label("other/forger", kStaticUid, Json::object(), "ah=0");
  EXPECT_EQ(room_of(pod), 6);
  EXPECT_EQ(daemon_.json({"explain", "--pod", "team/static"}).at("cgroups").at(0).at("labels").at("namespace"), "team");
}

TEST_F(Pods, EachScreenCallsAPodByItsNameAlsoAfterItHasGone) {
  label("team/trainer-0", kFirstUid);
  label("team/idle", kSecondUid);
  cgroup(path_of(kSecondUid));
  {
    Puppet pod = start_pod("team/trainer-0", kFirstUid);
    EXPECT_EQ(pod("make ah 99"), refused_after(3));
    for (const char* command : {"top", "status", "ps", "devices", "events"})
      EXPECT_THAT(daemon_.ctl({command}).out, HasSubstr("team/trainer-0")) << command;
    EXPECT_THAT(daemon_.ctl({"metrics"}).out,
                AllOf(HasSubstr(R"(namespace="team",pod="trainer-0",scope="job",device="rxe0",resource="ah"} 3)"),
                      HasSubstr(fmt::format(R"(pod="trainer-0",uid="{}",owner="team/Job/train"}} 1)", kFirstUid)),
                      Not(HasSubstr("idle")), Not(HasSubstr(R"(pod="trainer-0",scope="job",device="rxe1")"))));
    EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("rdmactl set --pod team/trainer-0 ah="));
    ctl({"set", "--pod", "team/t*", "ah=4"});
    EXPECT_EQ(pod("make ah 99"), refused_after(1));
  }
  remove_cgroup(path_of(kFirstUid));
  std::filesystem::remove_all("/var/log/pods");
  for (const char* name : {"team/trainer-0", "team/*", "*/tr*-0", kFirstUid}) {
    EXPECT_THAT(daemon_.ctl({"why", "--pod", name}).out,
                AllOf(HasSubstr("Pod team/trainer-0 may hold 3"), HasSubstr("rdmacg.io/request: ah=9")))
        << name;
  }
  EXPECT_EQ(daemon_.ctl({"why", "--pod", "team/trainer"}).status, 1);
  EXPECT_EQ(daemon_.ctl({"why", "--pod", "trainer-0"}).status, 2);
  for (const auto& [by, key] :
       {std::pair{"namespace", "team"}, {"owner", "team/Job/train"}, {"job", "team/trainer-0"}}) {
    const Json rows = daemon_.json({"report", "--by", by}).at("rows");
    ASSERT_EQ(rows.size(), 1);
    EXPECT_EQ(rows[0].at("key"), key);
    EXPECT_EQ(rows[0].at("peaks").at("ah"), 4);
  }
}

}  // namespace
}  // namespace rdmacg::test
