// The pod agent, against replies that tests/kubernetes/record took from a real API server.
#include <gmock/gmock.h>

#include "base/clock.h"
#include "base/files.h"
#include "tests/kubernetes/peers.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* kUid = "0f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b";

std::string recorded(const std::string& name) { return read_file(REPLIES "/" + name).value(); }

std::vector<Json> recorded_watch() {
  std::vector<Json> events;
  const std::string text = recorded("watch.jsonl");
  for (const std::string_view line : split(text, "\n")) events.push_back(Json::parse(line));
  return events;
}

// The first that the watch has of lab/trainer.
Json trainer() { return recorded_watch().front().at("object"); }

Json refusal(std::int64_t id, int total, const std::string& uid = kUid) {
  const std::string now = format_time(wall_time());
  const std::string cgroup = "/kubepods/pod" + uid;
  return Json::parse(
      fmt::format(R"({{"id": {0}, "time": "{1}", "last_time": "{1}", "count": 1, "total": {2}, "cause": "limit",
    "message": "refused", "cgroup": "{3}/a", "job": "lab/trainer", "sluid": "{4}", "pid": 9, "uid": 0, "command": "train",
    "device": "mlx5_0", "resource": "qp", "amount": 1, "limit": 100, "held": 100, "limit_cgroup": "{3}", "may_request": 150,
    "rule": "policy.json:3", "rule_cgroup": "@pod", "origin": "rule"}})",
                  id, now, total, cgroup, uid));
}

class Agent : public testing::Test {
 protected:
  Agent() {
    folder_.write("token", "first\n");
    daemon_.emplace(folder_.path());
  }

  void start(std::vector<std::string> words = {}) {
    words.insert(words.begin(), {product_path("bin/rdmacg-agent"), "--node", "n1", "--credentials", folder_.path(),
                                 "--server", fmt::format("http://127.0.0.1:{}", server_.port())});
    agent_.emplace(Spawn{words, {{"RDMACG_RUNTIME_DIR", folder_.path()}}});
  }

  // Answers the list, and returns the watch that follows it.
  Exchange list(const std::string& pods = recorded("list.json")) {
    server_.next().answer(200, pods);
    return server_.next();
  }

  Exchange start_watching(std::vector<std::string> words = {}) {
    start(std::move(words));
    Exchange watch = list();
    watch.answer(200);
    return watch;
  }

  static void send_pod(const Exchange& watch, const Json& pod) {
    send_text(watch.socket, to_text({{"type", "MODIFIED"}, {"object", pod}}) + "\n");
  }

  // The latest call of Label for a pod whose name starts so.
  Json labelled(const std::string& name, bool has_ended = false) {
    Json found;
    EXPECT_TRUE(eventually([&] {
      for (const Json& call : daemon_->calls_of("Label")) {
        if (text_field(call, "job").starts_with(name) && call.at("ended") == has_ended) found = call;
      }
      return !found.is_null();
    })) << name
        << agent_->err();
    return found;
  }

  Exchange posted(int status = 201) {
    Exchange exchange = server_.next();
    exchange.answer(status, recorded(fmt::format("{}.json", status)));
    exchange.socket = {};
    return exchange;
  }

  TempDir folder_;
  ApiServer server_;
  std::optional<ScriptedDaemon> daemon_;
  std::optional<Subprocess> agent_;
};

TEST_F(Agent, LabelsThePodsOfItsListAndOfItsWatchAndTellsOfTheirEnds) {
  const Exchange watch = start_watching();
  const Json listed = Json::parse(recorded("list.json"));
  EXPECT_THAT(watch.head,
              AllOf(StartsWith("GET /api/v1/pods?fieldSelector=spec.nodeName%3Dn1&watch=1&allowWatchBookmarks=true&"),
                    HasSubstr("resourceVersion=" + text_field(listed.at("metadata"), "resourceVersion"))));
  EXPECT_EQ(labelled("lab/web-").at("labels").at("owner"), "lab/Deployment/web");
  // A static pod's cgroup has the kubelet's hash, and not the UID of its mirror.
  EXPECT_EQ(labelled("lab/static-").at("sluid"),
            listed["items"][0]["metadata"]["annotations"]["kubernetes.io/config.hash"]);

  send_pod(watch, trainer());
  const Json call = labelled("lab/trainer");
  EXPECT_EQ(call.at("sluid"), trainer()["metadata"]["uid"]);
  EXPECT_EQ(call.at("request"), "qp=8192,mr_mem=2G");
  EXPECT_EQ(call.at("labels"), Json::parse(R"({"owner": "lab/Pod/trainer", "service_account": "trainer",
                                               "priority_class": "", "cpus": "0.35", "gpus": "0"})"));
  send_text(watch.socket, recorded("watch.jsonl"));
  EXPECT_EQ(labelled("lab/trainer", true).at("sluid"), call.at("sluid"));
  EXPECT_FALSE(server_.is_asked_within(500));
}

TEST_F(Agent, RenewsAnExpiredWatchFromItsBookmarkWithTheTokenOfThatMoment) {
  Exchange watch = start_watching();
  const Json last = recorded_watch().back();
  ASSERT_EQ(last.at("type"), "BOOKMARK");
  send_text(watch.socket, recorded("watch.jsonl"));
  EXPECT_THAT(watch.head, HasSubstr("Authorization: Bearer first\r\n"));
  watch = {};
  watch = server_.next();
  EXPECT_THAT(watch.head,
              HasSubstr("&resourceVersion=" + text_field(last["object"]["metadata"], "resourceVersion") + "&"));
  folder_.write("token", "second");
  watch.answer(401, recorded("401.json"));
  watch = {};
  EXPECT_THAT(server_.next().head, AllOf(HasSubstr("watch=1"), HasSubstr("Authorization: Bearer second\r\n")));
  EXPECT_THAT(agent_->err(), HasSubstr("with 401: Unauthorized"));
}

TEST_F(Agent, ListsAfreshAfterA410AndEndsThePodsThatWentUnseen) {
  send_text(start_watching().socket, recorded("expired.jsonl"));
  Json fewer = Json::parse(recorded("list.json"));
  fewer.at("items").erase(1);
  Exchange again = server_.next();
  EXPECT_THAT(again.head, AllOf(Not(HasSubstr("watch")), Not(HasSubstr("resourceVersion"))));
  again.answer(200, to_text(fewer));
  again = {};
  labelled("lab/web-", true);
  server_.next().answer(410, "{}");
  EXPECT_THAT(server_.next().head, Not(HasSubstr("watch")));
  for (const Json& call : daemon_->calls_of("Label"))
    EXPECT_FALSE(call.at("ended") == true && text_field(call, "job").starts_with("lab/static"));
}

TEST_F(Agent, AListThatBreaksOffEndsNoPod) {
  send_text(start_watching().socket, recorded("expired.jsonl"));
  server_.next().answer(200, recorded("list.json").substr(0, 200));
  const Exchange watch = list();
  EXPECT_THAT(watch.head, HasSubstr("watch=1"));
  for (const Json& call : daemon_->calls_of("Label")) EXPECT_EQ(call.at("ended"), false);
}

TEST_F(Agent, WaitsAsLongAsA429Says) {
  start();
  server_.next().answer(429, "Too many requests, please try again later.\n", "Retry-After: 3\r\n");
  EXPECT_FALSE(server_.is_asked_within(2000));
  EXPECT_THAT(list().head, HasSubstr("watch=1"));
}

TEST_F(Agent, LabelsWaitForADaemonThatIsAwayAndAreToldAgainToTheNext) {
  const Exchange watch = start_watching();
  labelled("lab/web-");
  daemon_.reset();
  send_pod(watch, trainer());
  EXPECT_TRUE(eventually([&] { return contains(read_value(folder_.path("labels/lab_trainer")), "qp=8192"); }));
  daemon_.emplace(folder_.path());
  for (const char* name : {"lab/web-", "lab/static-", "lab/trainer"}) labelled(name);
}

TEST_F(Agent, WhatAnAuthorWritesCostsThePodNoLabelAndABadRequestGetsAnEvent) {
  const Exchange watch = start_watching();
  Json pod = trainer();
  pod["metadata"]["annotations"] = {{"rdmacg.io/request", "qps=5\x1b[2J"}, {"kubernetes.io/config.mirror", kUid}};
  pod["metadata"]["ownerReferences"] = {{{"controller", true}, {"kind", "Job"}, {"name", std::string(9999, 'x')}}};
  pod["spec"]["containers"][0]["resources"]["requests"] = {{"cpu", "9e9"}, {"nvidia.com/gpu", "2"}};
  send_pod(watch, pod);
  const Json call = labelled("lab/trainer");
  EXPECT_EQ(call.at("sluid"), pod["metadata"]["uid"]);
  EXPECT_EQ(call.value("request", Json()), nullptr);
  EXPECT_EQ(text_field(call.at("labels"), "owner").size(), 256);
  EXPECT_EQ(call.at("labels").at("gpus"), "2");
  EXPECT_EQ(call.at("labels").at("cpus"), "65535");
  const Json event = posted().body;
  EXPECT_EQ(event.at("reason"), "RdmaRequestIgnored");
  EXPECT_THAT(event.at("message"), AllOf(HasSubstr("did you mean"), Not(HasSubstr("\x1b"))));
  pod["metadata"]["annotations"] = {{"rdmacg.io/requests", "qp=5"}};
  send_pod(watch, pod);
  EXPECT_THAT(posted().body.at("message"),
              HasSubstr(R"(rdmacg.io/requests is ignored; did you mean "rdmacg.io/request")"));
  pod["metadata"].erase("annotations");
  send_pod(watch, pod);
  EXPECT_TRUE(eventually([&] { return labelled("lab/trainer").value("request", Json()) == Json(""); }))
      << labelled("lab/trainer");
}

TEST_F(Agent, ARefusalIsOneEventWithItsCureWhoseCountRises) {
  const Exchange watch = start_watching();
  daemon_->announce(refusal(1, 3));
  const Exchange first = posted();
  EXPECT_THAT(first.head, StartsWith("POST /api/v1/namespaces/lab/events "));
  EXPECT_EQ(first.body.at("involvedObject").at("uid"), kUid);
  EXPECT_EQ(first.body.at("type"), "Warning");
  EXPECT_EQ(first.body.at("count"), 3);
  EXPECT_THAT(first.body.at("message"), AllOf(HasSubstr("Pod lab/trainer may hold 100 queue pairs"),
                                              HasSubstr("rdmacg.io/request: qp=150"), Not(HasSubstr("rdmactl set"))));
  daemon_->announce(refusal(1, 5));
  const Exchange patch = posted(404);
  EXPECT_THAT(patch.head,
              AllOf(StartsWith("PATCH /api/v1/namespaces/lab/events/" + text_field(first.body.at("metadata"), "name")),
                    HasSubstr("application/merge-patch+json")));
  EXPECT_EQ(posted().body.at("count"), 5);
  daemon_->announce(refusal(1, 5));
  daemon_->announce(refusal(2, 1));
  EXPECT_EQ(posted().body.at("count"), 6);

  // The next agent goes on with it.
  agent_.reset();
  daemon_.emplace(folder_.path());
  const Exchange second_watch = start_watching();
  daemon_->announce(refusal(2, 4));
  EXPECT_EQ(posted(409).body.at("metadata"), first.body.at("metadata"));
  EXPECT_THAT(posted().head, StartsWith("PATCH"));
}

TEST_F(Agent, APodThatSpinsGets25PostsAndLeavesRoomForOthers) {
  const Exchange watch = start_watching();
  for (int total = 1; total <= 25; ++total) {
    daemon_->announce(refusal(1, total));
    ASSERT_EQ(posted().body.at("count"), total);
  }
  daemon_->announce(refusal(1, 26));
  const std::string other = "1" + std::string(kUid).substr(1);
  daemon_->announce(refusal(2, 1, other));
  EXPECT_EQ(posted().body.at("involvedObject").at("uid"), other);
  EXPECT_FALSE(server_.is_asked_within(500));
}

TEST_F(Agent, AnEventNamesNoOtherTenantAndAFailedOpenWaitsUntilAContainerHasFailed) {
  const Exchange watch = start_watching();
  const std::string uid = trainer()["metadata"]["uid"];
  Json event = refusal(1, 1, uid);
  event.update({{"origin", "reserve"}, {"limit_cgroup", "/"}, {"may_request", nullptr}});
  event["holders"] = Json::parse(
      R"([{"count": 90, "cgroup": "/secret", "job": "secret/hog", "uid": 0, "pid": 1, "command": "secret", "metered": true}])");
  daemon_->announce(event);
  EXPECT_THAT(posted().body.at("message"), AllOf(HasSubstr("reserve"), Not(HasSubstr("secret"))));

  event = refusal(2, 1, uid);
  event.erase("limit");
  event.update({{"cause", "access"}, {"errno", EPERM}, {"message", "failed to open"}});
  daemon_->announce(event);
  EXPECT_FALSE(server_.is_asked_within(700));
  send_text(watch.socket, recorded("watch.jsonl"));
  EXPECT_THAT(posted().body.at("message"), StartsWith("train failed to open"));
}

TEST_F(Agent, ReloadsOnlyItsOwnDaemonAndTellsOfABadPolicy) {
  folder_.write("policy.json", "{}");
  const Exchange watch = start_watching({"--policy", folder_.path("policy.json"), "--daemon-flag", folder_.path("ours"),
                                         "--pod", "system/rdmacg-abc", "--pod-uid", kUid});
  EXPECT_FALSE(server_.is_asked_within(1200));
  EXPECT_THAT(daemon_->calls_of("Reload"), testing::IsEmpty());
  folder_.write("ours", "");
  ASSERT_TRUE(eventually([&] { return daemon_->calls_of("Reload").size() == 1; }));
  folder_.write("policy.json", R"({"rules": [{"cgroup": "@pod", "match": {"namspace": "a"}, "limits": {"qp": 1}}]})");
  EXPECT_THAT(posted().body.at("message"), HasSubstr(R"(did you mean "namespace")"));
  daemon_->reject_reloads("policy.json:1:2: bad");
  folder_.write("policy.json", "{");
  const Exchange event = posted();
  EXPECT_THAT(event.head, StartsWith("POST /api/v1/namespaces/system/events "));
  EXPECT_EQ(event.body.at("reason"), "RdmaPolicyRejected");
  EXPECT_EQ(event.body.at("message"), "policy.json:1:2: bad");
}

TEST_F(Agent, ServesProbesAndMetricsAlsoWithoutADaemon) {
  const std::string port = std::to_string(ApiServer().port());
  const Exchange watch = start_watching({"--address", "127.0.0.1", "--port", port});
  const auto get = [&](const char* path) {
    return run({{"bash", "-c", R"(exec 3<>/dev/tcp/127.0.0.1/$0; printf "GET $1 HTTP/1.0\r\n\r\n" >&3; cat <&3)", port,
                 path}})
        .out;
  };
  EXPECT_THAT(get("/readyz"), HasSubstr(" 200 "));
  daemon_.reset();
  EXPECT_THAT(get("/readyz"), HasSubstr(" 503 "));
  EXPECT_THAT(get("/healthz"), HasSubstr(" 200 "));
  EXPECT_THAT(get("/metrics"), AllOf(HasSubstr(" 200 "), HasSubstr("\nrdmacg_up 0\n")));
  EXPECT_THAT(get("/"), HasSubstr(" 404 "));
}

}  // namespace
}  // namespace rdmacg::test
