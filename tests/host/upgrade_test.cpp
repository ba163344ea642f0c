// What released programs leave to a later daemon: jobs that run their shims, and a state log. The bytes are
// spelt out, so that a change to the protocol's headers cannot change both sides. Never edit them.
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/files.h"
#include "tests/host/fixture.h"
#include "tests/support/connection.h"

namespace rdmacg::test {
namespace {

// One context of the shim of 0.1.0, on rxe0's stand-in. That of 0.3.0 sends the same, and adds to two messages.
class FirstShim {
 public:
  enum Type : std::uint32_t { open = 1, ask = 3, failed = 4 };
  enum Verdict : std::uint32_t { ok = 1, refused = 2, unknown = 4 };
  enum Key : std::size_t { pd = 6, hca_object = 8, hca_handle = 9 };

  explicit FirstShim(std::string runtime_dir) : runtime_dir_(std::move(runtime_dir)) {
    struct stat status {};
    if (ftruncate(file_.get(), 4096) != 0 || fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0 ||
        fstat(file_.get(), &status) != 0) {
      throw std::runtime_error("cannot make a page");
    }
    id_ = status.st_ino;
    struct flock tag {
      .l_type = F_RDLCK, .l_start = static_cast<off_t>(id_), .l_len = 1
    };
    fcntl(device_.get(), F_OFD_SETLK, &tag);
    put(520, "rdmacgv1" + bytes_of(kSecret) + bytes_of(device_.get()) + bytes_of(std::uint32_t{1}));
    put(1648, runtime_dir_);
  }

  // Claims one of each key, asks, and keeps them if it may. Returns the verdict.
  std::uint32_t create(Type type, std::initializer_list<Key> keys) {
    std::array<std::uint64_t, 16> amounts{};
    std::array<std::uint64_t, 16> tickets{};
    for (const Key key : keys) {
      amounts.at(key) = 1;
      tickets.at(key) = counter(key, 0) + 1;
      put(32 * key, bytes_of(tickets.at(key)));
    }
    const std::uint32_t verdict = exchange(type, std::string(16, '\0') + bytes_of(amounts) + bytes_of(tickets));
    for (const Key key : keys) {
      const std::uint64_t now = tickets.at(key) - (verdict == ok ? 0 : 1);
      put(32 * key, bytes_of(std::array{now, now, now}));  // used, held and high
    }
    return verdict;
  }

  // Reports that the kernel rejected a PD. 0.3.0 sends its streak of refusals plus one, and the command's arguments.
  std::uint32_t report_failure(std::int32_t error, std::uint64_t streak = 0, const std::string& arguments = "") {
    std::array<std::uint64_t, 32> amounts_and_tickets{};
    amounts_and_tickets[pd] = amounts_and_tickets[hca_object] = 1;
    return exchange(failed,
                    bytes_of(std::array{error, 0}) + bytes_of(streak) + bytes_of(amounts_and_tickets) + arguments);
  }

  [[nodiscard]] std::uint64_t allowance(Key key) const { return counter(key, 3); }

  std::string line;  // of the last reply

 private:
  static constexpr std::uint64_t kSecret = 0x5ec2e7;

  std::uint32_t exchange(Type type, const std::string& rest) {
    Connection connection(runtime_dir_ + "/shim.sock", SOCK_SEQPACKET);
    connection.send(bytes_of(std::uint32_t{1}) + bytes_of(type) + bytes_of(id_) + bytes_of(kSecret) +
                    bytes_of(file_.get()) + bytes_of(device_.get()) + rest);
    const std::string reply = connection.receive();
    if (reply.size() != 1024) throw std::runtime_error("a reply of another size");
    std::uint32_t verdict = 0;
    std::memcpy(&verdict, reply.data(), sizeof verdict);
    line = reply.substr(16, reply.find('\0', 16) - 16);
    return verdict;
  }

  void put(std::size_t offset, const std::string& bytes) const {
    ASSERT_EQ(pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), std::ssize(bytes));
  }

  [[nodiscard]] std::uint64_t counter(Key key, std::size_t field) const {
    std::uint64_t value = 0;
    EXPECT_EQ(pread(file_.get(), &value, sizeof value, static_cast<off_t>(32 * key + 8 * field)), 8);
    return value;
  }

  std::string runtime_dir_;
  Fd file_{memfd_create("rdmacg", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  Fd device_{::open("/dev/zero", O_RDWR | O_CLOEXEC)};
  std::uint64_t id_ = 0;
};

class Upgrade : public HostTest {
 protected:
  Upgrade() : HostTest("rxe0") {}
};

TEST_F(Upgrade, TheFirstShimIsServedAndAdopted) {
  using enum FirstShim::Key;
  start_daemon(R"("pd": 2)");
  FirstShim shim(daemon_.runtime_dir());
  EXPECT_EQ(shim.create(FirstShim::ask, {pd, hca_object}), FirstShim::unknown);
  EXPECT_EQ(shim.create(FirstShim::open, {hca_handle}), FirstShim::ok);
  EXPECT_EQ(shim.create(FirstShim::ask, {pd, hca_object}), FirstShim::ok);

  // Without the log, it has only the page to go by.
  daemon_.stop(SIGKILL);
  ASSERT_EQ(unlink((daemon_.runtime_dir() + "/state.jsonl").c_str()), 0);
  daemon_.start();
  EXPECT_EQ(current("pd"), 1);
  EXPECT_EQ(current("hca_object"), 1);
  EXPECT_EQ(current("hca_handle"), 1);
  EXPECT_EQ(shim.create(FirstShim::ask, {pd, hca_object}), FirstShim::ok);
  EXPECT_EQ(shim.allowance(pd), 2);
  EXPECT_EQ(shim.create(FirstShim::ask, {pd, hca_object}), FirstShim::refused);
  EXPECT_THAT(shim.line, testing::StartsWith("refused pd on rxe0: / holds 2 of 2"));
}

TEST_F(Upgrade, AFailureFromEitherReleasedShimIsRecordedAndEndsNoJob) {
  daemon_.write_policy(R"({"rules": [{"cgroup": "/", "limits": {"pd": 2}, "terminate_after": 2}]})");
  daemon_.start();
  started_ = true;
  FirstShim shim(daemon_.runtime_dir());
  ASSERT_EQ(shim.create(FirstShim::open, {FirstShim::hca_handle}), FirstShim::ok);
  EXPECT_EQ(shim.report_failure(EINVAL), FirstShim::ok);
  EXPECT_EQ(shim.report_failure(EIO, 9, "\2" + std::string(151, '\0')), FirstShim::ok);
  EXPECT_EQ(shim.create(FirstShim::ask, {FirstShim::pd, FirstShim::hca_object}), FirstShim::ok);
  const Json events = ask("ListEvents").at("events");
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0]["errno"], EINVAL);
  EXPECT_EQ(events[1]["errno"], EIO);
}

TEST_F(Upgrade, TheFirstStateLogKeepsItsLimitsPeaksAndRefusals) {
  write_first_state_log(R"(
{"backstop":{},"direct":true,"entitled":{"rxe0":{"pd":4}},"gone":false,"group":0,"job":"","name":"","parent":0,"root_only":true,"run":false,"set":[{"device":"*","limits":["pd=4"],"source":"rdmactl set"}],"started":"2026-12-25T16:21:02.562Z","tallies":{"rxe0":{"hca_handle":[1,0,0],"hca_object":[4,0,0],"pd":[4,2,0]}},"users":[0]}
{"account":223205,"command":"job","device":"rxe0","in":0,"pid":8153,"uid":0}
{"refused":"pd","in":0,"device":"rxe0","observed":false}
{"ended":223205}
)");
  start_daemon();
  EXPECT_EQ(daemon_.usage("/", device_, "pd"),
            (Json{{"current", 0}, {"peak", 4}, {"limit", 4}, {"effective_limit", 4}, {"refused", 3}, {"created", 4}}));
  EXPECT_THAT(daemon_.log(), testing::Not(testing::HasSubstr("damaged")));
  EXPECT_EQ(open_job()("create pd 9"), refused_after(4));
}

}  // namespace
}  // namespace rdmacg::test
