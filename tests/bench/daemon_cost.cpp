// The daemon on a full node, and beside a client that misbehaves.
#include <thread>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

using namespace std::chrono_literals;
using test::Daemon;

// A number from the status file of a process, or of a thread below it.
long field(pid_t process, std::string_view label, const std::string& below = "") {
  const std::string text = read_value(fmt::format("/proc/{}/{}status", process, below));
  return std::stol(text.substr(text.find(fmt::format("\n{}:", label)) + label.size() + 2));
}

// Each ends with a thread going to sleep. Being preempted is no wake-up.
long wake_ups_of(pid_t process) {
  long total = 0;
  for (const std::string& thread : list_folder(fmt::format("/proc/{}/task", process)))
    total += field(process, "voluntary_ctxt_switches", "task/" + thread + "/");
  return total;
}

// A daemon and its jobs: one in each cgroup, with four contexts that hold a PD each. Their common parent
// allows not one PD more, so that a refusal recalls every lease.
class Fleet {
 public:
  Fleet(std::string_view name, int cgroups, int rule_count) : cgroups_(name), daemon_("", standin_env()) {
    constexpr int kContextsEach = 4;
    raise_descriptor_limit();
    std::vector<std::pair<std::string, std::string>> rules{
        {cgroups_.path(), fmt::format(R"({{"pd": {}, "mr": 1000000}})", cgroups * kContextsEach)},
        {cgroups_.path() + "/job_*", std::string(kRoomyLimits)}};
    while (std::ssize(rules) < rule_count) {
      rules.emplace_back(fmt::format("{}/job_{}", cgroups_.path(), rules.size()),
                         fmt::format(R"({{"qp": {}}})", rules.size()));
    }
    daemon_.write_policy(policy_of(rules));
    daemon_.start();
    // All at once: joining a cgroup waits for a grace period in the kernel, which they then share.
    for (int i = 0; i < cgroups; ++i) jobs_.emplace_back(job_env(daemon_), cgroups_.make(fmt::format("/job_{}", i)));
    for (Job& job : jobs_) job(fmt::format("open rxe0 {}", kContextsEach));
    jobs_.front()("hold mr 16");
    if (test::call(daemon_.runtime_dir(), "Describe")["parameters"]["contexts"] != cgroups * kContextsEach) {
      throw std::runtime_error("the daemon did not take every context (see: ulimit -Hn)");
    }
  }
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  // The daemon goes first, or it would write up the end of every job.
  ~Fleet() { kill(daemon_.pid(), SIGKILL); }

  double grant() {
    return daemon_time([&] { jobs_.front()("asking for 100"); }) / 100;
  }
  double refusal() {
    return daemon_time([&] { jobs_.front()("refusals of 20"); }) / 20;
  }
  double status() {
    return daemon_time([&] { test::call(daemon_.runtime_dir(), "Status"); });
  }

  // As a well-behaved job sees it: the wait for a grant, with pauses that keep it from looking busy.
  double wait_for_grant() {
    std::this_thread::sleep_for(10ms);
    return jobs_.front()("asking for 5");
  }

  // Another user's job, which goes on misbehaving until it is destroyed.
  Job offender(std::string_view offence) {
    constexpr uid_t kNobody = 65534;
    Job job(job_env(daemon_), cgroups_.make(fmt::format("/offender-{}", offence)), kNobody);
    job(fmt::format("misbehave {}", offence));
    std::this_thread::sleep_for(10s);  // for it to spend the time that a user can save up
    return job;
  }

  [[nodiscard]] pid_t daemon() const { return daemon_.pid(); }

 private:
  double daemon_time(const std::function<void()>& work) { return cpu_time_of(daemon_.pid(), work); }

  Cgroups cgroups_;
  Daemon daemon_;
  std::vector<Job> jobs_;
};

}  // namespace

void measure_scale() {
  Fleet small("small", 102, 100);
  Fleet large("large", 1024, 1000);

  Daemon unused(roomy_policy(), standin_env());
  unused.start();
  Job(job_env(unused))("open rxe0 1");

  // What the start leaves to do is over by then.
  std::this_thread::sleep_for(70s);
  const std::array before{wake_ups_of(unused.pid()), wake_ups_of(large.daemon())};
  std::this_thread::sleep_for(120s);
  const std::array wake_ups{wake_ups_of(unused.pid()) - before[0], wake_ups_of(large.daemon()) - before[1]};
  print_row("Daemon after its last context has closed, for 2 minutes", "", "", fmt::format("{} wake-ups", wake_ups[0]),
            "none", wake_ups[0] == 0);
  print_row("Daemon with 4,096 contexts in 1,024 cgroups under 1,000 rules, idle for 2 minutes", "", "",
            fmt::format("{} wake-ups", wake_ups[1]), "one a minute", wake_ups[1] <= 2);

  compare(
      {"Its CPU time for a grant", "a tenth of that size", 101, 1.5}, [&] { return large.grant(); },
      [&] { return small.grant(); });
  compare(
      {"For a refusal that recalls every lease", "a tenth of that size", 101, 10}, [&] { return large.refusal(); },
      [&] { return small.refusal(); });
  compare(
      {"For `status`", "a tenth of that size", 31, 10}, [&] { return large.status(); }, [&] { return small.status(); });

  const auto mebibytes = [&](std::string_view label) {
    return static_cast<double>(field(large.daemon(), label)) / 1024;
  };
  print_row("Its peak resident memory through all that", "",
            fmt::format("at rest {:.1f} MiB its own, {:.1f} the jobs' pages, {:.1f} code", mebibytes("RssAnon"),
                        mebibytes("RssShmem"), mebibytes("RssFile")),
            fmt::format("{:.1f} MiB", mebibytes("VmHWM")), "at most 32 MiB", mebibytes("VmHWM") <= 32);
}

// The offender runs during both sides, so they differ in whose daemon it is at, not in the machine's load.
void measure_fairness() {
  Fleet troubled("troubled", 102, 100);
  Fleet calm("calm", 102, 100);
  for (const auto& [offence, what] : {std::pair{"refusals", "is refused without end"},
                                      {"opens", "opens and closes contexts without end"},
                                      {"garbage", "connects and sends garbage without end"},
                                      {"status", "asks for `status` without end"},
                                      {"idle", "holds 2,000 connections"}}) {
    const Job offender = troubled.offender(offence);
    compare(
        {fmt::format("A job's wait for a grant while another user {}", what), "the same at another daemon", 101, 1.5},
        [&] { return troubled.wait_for_grant(); }, [&] { return calm.wait_for_grant(); });
  }
}

}  // namespace rdmacg::bench
