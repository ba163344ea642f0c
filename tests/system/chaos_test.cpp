// Seeded faults against racing clients, with the kernel's count as the judge after every round.
// Under the kernel meter, short jobs run beside them, and the history must have each job and each refusal once.
// RDMACG_CHAOS_SEED and RDMACG_CHAOS_SECONDS choose another sequence, or a longer one.
#include <sys/socket.h>

#include <random>

#include "base/files.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "protocol/shim_message.h"
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

constexpr int kRounds = 30;
constexpr std::size_t kWorkers = 4;

class SlowChaos : public Guest {
 protected:
  SlowChaos() : Guest("/chaos") { remove_cgroup("/test"); }
  ~SlowChaos() override { remove_cgroup("/test"); }

  std::size_t below(std::size_t bound) { return random_() % bound; }
  static std::string path_of(std::size_t worker) { return fmt::format("/chaos/job{}", worker % 2); }

  std::string noise(std::size_t most) {
    std::string bytes(1 + below(most), '\0');
    for (char& byte : bytes) byte = static_cast<char>(below(256));
    return bytes;
  }

  void choose_loss_mode() {
    denies_ = below(2) == 0;
    write_policy(
        R"({"cgroup": "/chaos", "limits": {"hca_object": 150}}, {"cgroup": "/chaos/*", "limits": {"ah": 15, "mr_mem": "128K"}},
           {"cgroup": "@slurm-job", "limits": {"pd": 3}})",
        denies_ ? R"("on_daemon_loss": "deny",)" : "");
  }

  // A limit may refuse its context or first objects; then it is tried again next round.
  void revive(std::size_t index) {
    std::optional<Puppet>& worker = workers_.at(index);
    if (worker) return;
    worker.emplace(metered(path_of(index), {program("puppet")}, index % 2 == 0 ? kAlice : kBob));
    if ((*worker)("open rxe0").error != 0 || (*worker)("prepare").error != 0) worker.reset();
  }

  // Each is refused once.
  void start_short_job() {
    if (!scheduler_) return;
    scheduler_->write_line(fmt::format("refused-jobs {} 1 3", cgroup_dir(kJobs)));
    ++running_jobs_;
  }

  void finish_short_jobs() {
    for (; running_jobs_ > 0; --running_jobs_, ++short_jobs_) ASSERT_EQ(scheduler_->answer(), done());
  }

  // The history keeps only so many records of one user, so those that are checked are the latest.
  void check_history() {
    const long latest = std::min(short_jobs_, 1000L);
    const auto stored = [&](const char* query) {
      return SqlSession(daemon_.state_dir() +
                        "/history.db")(fmt::format("{} WHERE job + 0 > {}", query, short_jobs_ - latest));
    };
    const std::string once = fmt::format("{0}|{0}\n", latest);
    for (const char* query :
         {"SELECT count(*), count(DISTINCT job) FROM history",
          "SELECT sum(json_extract(refused, '$.pd')), sum(pd = 3) FROM history JOIN peaks USING (id)",
          "SELECT sum(total), count(DISTINCT job) FROM events"}) {
      ASSERT_TRUE(eventually([&] { return stored(query) == once; }))
          << query << ": " << stored(query) << "not " << once;
    }
  }

  void kill_and_reuse_pid(std::optional<Puppet>& worker) {
    if (!worker) return;
    const pid_t pid = worker->pid();
    worker.reset();
    ASSERT_TRUE(write_value("/proc/sys/kernel/ns_last_pid", std::to_string(pid - 1)));
  }

  // The connections stay for a while, with their messages half-sent or their replies unread.
  void misbehave_on_sockets() {
    if (lingering_.size() > 100) lingering_.clear();
    const Request ask{.type = RequestType::ask};
    const std::string_view whole(reinterpret_cast<const char*>(&ask), sizeof ask);
    const std::string status = std::string(R"({"method": "io.rdmacg.Status"})") + '\0';
    for (const auto& [name, type, valid] :
         {std::tuple{kShimSocket, SOCK_SEQPACKET, std::string(whole)}, {kControlSocket, SOCK_STREAM, status}}) {
      for (const std::string& message : {noise(3000), valid.substr(0, below(valid.size())), valid}) {
        auto socket = connect_unix(fmt::format("{}/{}", daemon_.runtime_dir(), name), type);
        ASSERT_TRUE(socket);
        for (std::size_t times = 1 + below(5); times > 0; --times)
          send(socket->get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        lingering_.push_back(std::move(*socket));
      }
    }
  }

  void set_limit() {
    const std::array keys{"ah", "qp", "mr", "hca_object"};
    const std::string value = below(4) == 0 ? "max" : std::to_string(8 + below(60));
    const std::string path = below(3) == 0 ? "/chaos" : cgroup(path_of(below(2)));
    ASSERT_FALSE(
        call(daemon_.runtime_dir(), "Set", {{"cgroup", path}, {"limits", {{keys.at(below(keys.size())), value}}}})
            .contains("error"));
    may_overshoot_ = true;
  }

  void add_and_remove_device() {
    const SpareDevice device("rxe3");
    Puppet user(metered(path_of(0), {program("puppet")}));
    if (user("open rxe3").error == 0) user("make pd 2");
    Subprocess removal({.argv = {"rdma", "link", "delete", "rxe3"}});
    user.wait();
    ASSERT_EQ(removal.wait(), 0);
    ASSERT_TRUE(eventually([&] { return our_counts("/chaos", "rxe3") == Counts{0, 0}; }));
  }

  void scribble_on_pages(const Puppet& worker) {
    const std::string folder = fmt::format("/proc/{}/fd/", worker.pid());
    for (const std::string& name : list_folder(folder)) {
      if (!contains(read_link(folder + name), "memfd:rdmacg")) continue;
      const std::string bytes = noise(200);
      const Fd page(open((folder + name).c_str(), O_WRONLY | O_CLOEXEC));
      ASSERT_EQ(pwrite(page.get(), bytes.data(), bytes.size(), static_cast<off_t>(below(600))), std::ssize(bytes));
    }
  }

  // After these the worker's own count is not meant to be the kernel's, so it does not live to be judged.
  void doom(std::size_t index) {
    std::optional<Puppet>& victim = workers_.at(index);
    if (!victim) return;
    may_overshoot_ = true;
    doomed_.push_back(index);
    if (below(2) == 0) return scribble_on_pages(*victim);
    // It has ended if it had forked to leave its context to a child.
    static_cast<void>(
        write_value(cgroup_dir(cgroup(path_of(index + 1))) + "/cgroup.procs", std::to_string(victim->pid())));
  }

  void strike_at_meter() {
    may_overshoot_ = true;
    ASSERT_NO_FATAL_FAILURE(finish_short_jobs());
    const std::size_t choice = below(8);
    trace_ += fmt::format(" meter {};", choice);
    if (choice == 0) {
      must_run(product_path("sbin/rdmacgd") + " --unload-meter");
      daemon_.stop(below(2) == 0 ? SIGKILL : SIGTERM);
      daemon_.start();
    } else if (choice == 1) {
      start_short_job();
      must_run(product_path("sbin/rdmacgd") + " --load-meter");
    } else {
      const DebugSetting skipped("kprobes/enabled", "0", "1");
      usleep(static_cast<unsigned>(below(100'000)));
    }
  }

  void restart_driver() {
    trace_ += " driver;";
    workers_ = {};
    if (!eventually([&] { return kernel_counts("/chaos")[0] == 0; })) throw std::runtime_error("a context stays");
    unload_driver();
    load_driver();
    ASSERT_TRUE(eventually([&] { return daemon_.json({"status"})["meter"] == "kernel"; }));
  }

  // While the workers are busy.
  void strike() {
    const std::size_t index = below(kWorkers);
    std::optional<Puppet>& victim = workers_.at(index);
    start_short_job();
    usleep(static_cast<unsigned>(below(30'000)));
    const std::size_t choice = below(has_kernel_meter() ? 11 : 10);
    trace_ += fmt::format(" strike {} at {};", choice, index);
    switch (choice) {
      case 0:
      case 1:
        ASSERT_TRUE(daemon_.running());
        daemon_.stop(choice == 0 ? SIGKILL : SIGTERM);
        start_short_job();
        return daemon_.start();
      case 2:
        daemon_.signal(SIGSTOP);
        usleep(below(3) == 0 ? 2'300'000 : 100'000);
        return daemon_.signal(SIGCONT);
      case 3:
        return kill_and_reuse_pid(victim);
      case 4:
        if (victim) victim->signal(SIGSTOP);
        set_limit();
        if (victim) victim->signal(SIGCONT);
        return;
      case 5:
        choose_loss_mode();
        may_overshoot_ = true;
        return ctl({"reload"});
      case 6:
        return misbehave_on_sockets();
      case 7:
        return doom(index);
      case 8:
        return below(3) == 0 ? add_and_remove_device() : daemon_.signal(SIGHUP);
      case 9:
        return set_limit();
      default:
        return strike_at_meter();
    }
  }

  // While they are at rest.
  void disturb() {
    static const std::vector<std::vector<std::string>> kScripts{
        {"fork-and-exit"},
        {"clobber close"},
        {"clobber replace"},
        {"free storm 1000"},
        {"churn hca_handle 3"},
        {"churn-under-signals ah 20"},
        {"make-while-cancelled mr", "free mr"},
        {"fork-while-creating - 2"},
        {"fork", "renumber", "churn ah 3", "exit"},
        {"fork", "use-up-descriptors", "churn ah 3", "exit"},
        {"exec"},
        {"close"},
    };
    const std::size_t index = below(kWorkers);
    std::optional<Puppet>& victim = workers_.at(index);
    if (!victim) return;
    const std::size_t choice = below(kScripts.size() + 1);
    trace_ += fmt::format(" script {} at {};", choice, index);
    if (choice == kScripts.size()) {
      for (std::size_t each = index % 2; each < kWorkers; each += 2) workers_.at(each).reset();
      return remove_cgroup(path_of(index));
    }
    for (const std::string& command : kScripts[choice]) (*victim)(command);
    const std::string& last = kScripts[choice].back();
    if ((last == "exec" || last == "close") && ((*victim)("open rxe0").error != 0 || (*victim)("prepare").error != 0))
      victim.reset();
  }

  // For AHs; negative above a limit.
  long room_in(const std::string& path) {
    long room = 20;
    const Json usage = devices_of(path).at("rxe0");
    for (const char* key : {"ah", "hca_object"}) {
      const Json& limit = usage.at(key).at("limit");
      if (!limit.is_null()) room = std::min(room, limit.get<long>() - usage.at(key).at("current").get<long>());
    }
    return room;
  }

  void await_the_kernels_counts() {
    for (const std::string& path : {std::string("/chaos"), cgroup(path_of(0)), cgroup(path_of(1))}) {
      ASSERT_TRUE(eventually([&] { return our_counts(path) == kernel_counts(path); }))
          << path << ": " << holds(path, kernel_counts(path)).message();
    }
  }

  // No credit has been lost or invented: exactly what is left of a limit can still be had.
  void take_what_is_left() {
    const std::size_t index = below(kWorkers);
    if (!workers_.at(index)) return;
    const long own = room_in(path_of(index));
    const long least = std::clamp(std::min(own, room_in("/chaos")), 0L, 20L);
    // What a sibling took past its limit while the daemon was away counts only at that limit.
    const long most = !has_kernel_meter() && room_in(path_of(index + 1)) < 0 ? std::clamp(own, 0L, 20L) : least;
    ASSERT_THAT((*workers_.at(index))("make ah 20").count, testing::AllOf(testing::Ge(least), testing::Le(most)));
    workers_.at(index)->must("free ah 20");
  }

  void play_round() {
    for (std::size_t index = 0; index < kWorkers; ++index) revive(index);
    const std::string watched = cgroup(path_of(below(2)));
    const long room_before = room_in(watched);
    may_overshoot_ = !denies_ && !has_kernel_meter();
    for (std::optional<Puppet>& worker : workers_) {
      if (worker) worker->write_line(fmt::format("storm - {}", below(1'000'000)));
    }
    for (std::size_t strikes = 1 + below(2); strikes > 0; --strikes) ASSERT_NO_FATAL_FAILURE(strike());
    for (std::optional<Puppet>& worker : workers_) ASSERT_EQ(worker ? worker->answer().error : 0, 0);
    ASSERT_NO_FATAL_FAILURE(finish_short_jobs());
    for (const std::size_t index : std::exchange(doomed_, {})) workers_.at(index).reset();
    // Under "deny", not even the loss of the daemon lets a race past a limit.
    if (!may_overshoot_) {
      ASSERT_NO_FATAL_FAILURE(await_the_kernels_counts());
      ASSERT_GE(room_in(watched), std::min(room_before, 0L));
    }
    disturb();
    ASSERT_NO_FATAL_FAILURE(await_the_kernels_counts());
    take_what_is_left();
    if (has_kernel_meter() && restarts_driver_ && below(40) == 0) restart_driver();
  }

  long seed_ = setting("RDMACG_CHAOS_SEED", 1);
  std::mt19937 random_{static_cast<unsigned>(seed_)};
  std::array<std::optional<Puppet>, kWorkers> workers_;
  std::optional<Puppet> scheduler_;
  long running_jobs_ = 0;
  long short_jobs_ = 0;
  std::vector<std::size_t> doomed_;
  std::vector<Fd> lingering_;
  bool restarts_driver_ = setting("RDMACG_CHAOS_SECONDS", 0) != 0;  // only then, since each takes long
  bool denies_ = false;
  bool may_overshoot_ = false;  // in this round
  std::string trace_;
};

TEST_F(SlowChaos, CountsAndLimitsSurviveEveryRound) {
  choose_loss_mode();
  daemon_.start();
  if (has_kernel_meter()) scheduler_.emplace(metered(kJobs + std::string("/system"), {program("puppet")}));
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(setting("RDMACG_CHAOS_SECONDS", 0));
  int round = 0;
  for (; round < kRounds || std::chrono::steady_clock::now() < end; ++round) {
    if (round % 100 == 0) std::cout << "seed " << seed_ << ", round " << round << std::endl;
    trace_ = trace_.substr(std::max<std::size_t>(trace_.size(), 500) - 500) + fmt::format("\nround {}:", round);
    ASSERT_NO_FATAL_FAILURE(play_round()) << trace_;
    if (scheduler_ && round % 10 == 9) {
      ASSERT_NO_FATAL_FAILURE(check_history()) << trace_;
    }
  }
  std::cout << round << " rounds, " << figure("/chaos", "hca_object", "refused") + figure("/chaos", "ah", "refused")
            << " refusals, " << short_jobs_ << " short jobs\n";
  workers_ = {};
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(holds("/chaos", {0, 0})); }));
  EXPECT_EQ(daemon_.stop(), 0);
}

}  // namespace
}  // namespace rdmacg::test
