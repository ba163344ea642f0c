// Seeded faults against racing clients, with the kernel's count as the judge after every round.
// RDMACG_CHAOS_SEED and RDMACG_CHAOS_SECONDS choose another sequence, or a longer one.
#include <sys/socket.h>

#include <random>

#include "base/files.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

constexpr int kRounds = 30;
constexpr std::size_t kWorkers = 4;

long setting(const char* name, long otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stol(text);
}

class Chaos : public Guest {
 protected:
  Chaos() : Guest("/chaos") {}

  std::size_t below(std::size_t bound) { return random_() % bound; }
  static std::string path_of(std::size_t worker) { return fmt::format("/chaos/job{}", worker % 2); }

  // A limit may refuse its context or first objects; then it is tried again next round.
  void revive(std::size_t index) {
    std::optional<Puppet>& worker = workers_.at(index);
    if (worker) return;
    worker.emplace(metered(path_of(index), {program("puppet")}, index % 2 == 0 ? kAlice : kBob));
    if ((*worker)("open rxe0").error != 0 || (*worker)("prepare").error != 0) worker.reset();
  }

  void send_garbage() {
    std::string junk(1 + below(3000), '\0');
    for (char& byte : junk) byte = static_cast<char>(below(256));
    for (const auto& [name, type] : {std::pair{"/shim.sock", SOCK_SEQPACKET}, {"/control.sock", SOCK_STREAM}}) {
      const auto socket = connect_unix(daemon_.runtime_dir() + name, type);
      ASSERT_TRUE(socket);
      send(socket->get(), junk.data(), junk.size(), MSG_NOSIGNAL);
    }
  }

  void set_limit() {
    const std::array keys{"ah", "qp", "mr", "hca_object"};
    const std::string value = below(4) == 0 ? "max" : std::to_string(8 + below(60));
    const std::string path = below(3) == 0 ? "/chaos" : cgroup(path_of(below(2)));
    ASSERT_FALSE(
        call(daemon_.runtime_dir(), "Set", {{"cgroup", path}, {"limits", {{keys.at(below(keys.size())), value}}}})
            .contains("error"));
  }

  // While the workers are busy.
  void strike() {
    std::optional<Puppet>& victim = workers_.at(below(kWorkers));
    usleep(static_cast<unsigned>(below(30'000)));
    switch (below(8)) {
      case 0:
      case 1:
        ASSERT_TRUE(daemon_.running());
        daemon_.stop(below(2) == 0 ? SIGKILL : SIGTERM);
        return daemon_.start();
      case 2:
        daemon_.signal(SIGSTOP);
        usleep(below(3) == 0 ? 2'300'000 : 100'000);
        return daemon_.signal(SIGCONT);
      case 3:
        return victim.reset();
      case 4:
        if (victim) victim->signal(SIGSTOP);
        set_limit();
        if (victim) victim->signal(SIGCONT);
        return;
      case 5:
        return daemon_.signal(SIGHUP);
      case 6:
        return send_garbage();
      default:
        return set_limit();
    }
  }

  // While they are at rest.
  void disturb() {
    const std::size_t index = below(kWorkers);
    std::optional<Puppet>& victim = workers_.at(index);
    if (!victim) return;
    const std::array commands{
        "fork-and-exit", "clobber close", "clobber replace", "free storm 1000", "churn hca_handle 3", "exec", "close"};
    const std::size_t choice = below(commands.size() + 1);
    if (choice == commands.size()) {
      for (std::size_t each = index % 2; each < kWorkers; each += 2) workers_.at(each).reset();
      return remove_cgroup(path_of(index));
    }
    const std::string command = commands.at(choice);
    (*victim)(command);
    if ((command == "exec" || command == "close") &&
        ((*victim)("open rxe0").error != 0 || (*victim)("prepare").error != 0))
      victim.reset();
  }

  // For AHs; negative above a limit.
  long room_in(const std::string& path) {
    long room = 20;
    for (const char* key : {"ah", "hca_object"}) {
      if (const long limit = figure(path, key, "limit"); limit >= 0) room = std::min(room, limit - figure(path, key));
    }
    return room;
  }

  void judge() {
    for (const std::string& path : {std::string("/chaos"), cgroup(path_of(0)), cgroup(path_of(1))}) {
      ASSERT_TRUE(eventually([&] { return our_counts(path) == kernel_counts(path); }))
          << path << ": " << holds(path, kernel_counts(path)).message();
    }
    // No credit has been lost or invented: exactly what is left of a limit can still be had.
    const std::size_t index = below(kWorkers);
    if (!workers_.at(index)) return;
    const long own = room_in(path_of(index));
    const long least = std::clamp(std::min(own, room_in("/chaos")), 0L, 20L);
    // What a sibling took past its limit while the daemon was away counts only at that limit.
    const long most = room_in(path_of(index + 1)) < 0 ? std::clamp(own, 0L, 20L) : least;
    ASSERT_THAT((*workers_.at(index))("make ah 20").count, testing::AllOf(testing::Ge(least), testing::Le(most)));
    workers_.at(index)->must("free ah 20");
  }

  long seed_ = setting("RDMACG_CHAOS_SEED", 1);
  std::mt19937 random_{static_cast<unsigned>(seed_)};
  std::array<std::optional<Puppet>, kWorkers> workers_;
};

TEST_F(Chaos, CountsAndLimitsSurviveEveryRound) {
  start(
      R"({"cgroup": "/chaos", "limits": {"hca_object": 150}}, {"cgroup": "/chaos/*", "limits": {"ah": 15, "mr_mem": "128K"}})");
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(setting("RDMACG_CHAOS_SECONDS", 0));
  int round = 0;
  for (; round < kRounds || std::chrono::steady_clock::now() < end; ++round) {
    SCOPED_TRACE(fmt::format("seed {}, round {}", seed_, round));
    for (std::size_t index = 0; index < kWorkers; ++index) revive(index);
    for (std::optional<Puppet>& worker : workers_) {
      if (worker) worker->write_line(fmt::format("storm - {}", below(1'000'000)));
    }
    ASSERT_NO_FATAL_FAILURE(strike());
    for (std::optional<Puppet>& worker : workers_) ASSERT_EQ(worker ? worker->answer().error : 0, 0);
    disturb();
    ASSERT_NO_FATAL_FAILURE(judge());
  }
  std::cout << round << " rounds, " << figure("/chaos", "hca_object", "refused") + figure("/chaos", "ah", "refused")
            << " refusals\n";
  workers_ = {};
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(holds("/chaos", {0, 0})); }));
  EXPECT_EQ(daemon_.stop(), 0);
}

}  // namespace
}  // namespace rdmacg::test
