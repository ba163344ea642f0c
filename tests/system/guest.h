// The fixture of the system tests. They need root, Soft-RoCE and systemd: see scripts/test.
//
// Words in the name of a test's suite say where it runs:
//
//   none       under the meter of $RDMACG_TEST_METER: the kernel's in `scripts/test`, and also the shim's in `all`
//   Kernel     under the kernel meter alone. If the name starts with it, `all` repeats the test on other kernels
//   ShimOnly   under the shim's meter alone, and only in `all`
//   Slow       only in `all`: it takes long, or needs a program that the others do not
#pragma once

#include <gmock/gmock.h>

#include <array>

#include "tests/support/product.h"
#include "tests/support/puppet.h"

namespace rdmacg::test {

using testing::HasSubstr;
using testing::Not;

inline constexpr uid_t kAlice = 1501;
inline constexpr uid_t kBob = 1502;
inline constexpr const char* kFiveAhs = R"({"cgroup": "/test/*", "limits": {"ah": 5}})";

// One of tests/system/programs.
std::string program(const std::string& name);

// Compiles programs/NAME.c as a user would, with those libraries of pkg-config. Returns the program's path.
std::string compiled(const std::string& name, const std::string& libraries);

std::string cgroup_dir(const std::string& cgroup);
std::size_t count_lines(const std::string& text, const std::string& containing);

// A resource's figures, without the totals of its life.
inline Json against_limits(Json usage) {
  for (const char* total : {"created", "held_at_end", "held_seconds"}) usage.erase(total);
  return usage;
}

// All run the command at once, and each must end at a refusal. Returns how many objects they made together.
inline long race_until_refused(std::vector<Puppet>& puppets, const std::string& command) {
  for (Puppet& puppet : puppets) puppet.write_line(command);
  long total = 0;
  for (Puppet& puppet : puppets) {
    const Answer answer = puppet.answer();
    EXPECT_EQ(answer.error, ENOMEM);
    total += answer.count;
  }
  return total;
}

// The script's stdout; throws if it fails.
std::string must_run(const std::string& script);

enum class Metering {
  shim,
  kernel,  // no job has the shim
  mixed,   // the kernel meter, and every other job has the shim
};

// Each test has a daemon of its own, and cgroups below `root`.
class Guest : public testing::Test {
 protected:
  explicit Guest(std::string root = "/test");
  ~Guest() override;

  // `rules` are the elements of the list; `settings` are top-level members, each with a comma.
  void write_policy(const std::string& rules, const std::string& settings = "") const;
  void start(const std::string& rules = "", const std::string& settings = "");

  // Makes the cgroup, with the kernel's controller counting in it, and returns its path.
  static std::string cgroup(const std::string& path);

  [[nodiscard]] Spawn metered(const std::string& path, std::vector<std::string> argv,
                              std::optional<uid_t> uid = {}) const;
  // The same, with the shim under any meter.
  [[nodiscard]] Spawn shimmed(const std::string& path, std::vector<std::string> argv,
                              std::optional<uid_t> uid = {}) const;
  // With the device open, and a PD and a CQ made.
  static Puppet prepared(const Spawn& spawn, const std::string& device = "rxe0");
  [[nodiscard]] Puppet job(const std::string& path, std::optional<uid_t> uid = {}) const;
  // The same, with and without the shim under any meter.
  [[nodiscard]] Puppet shimmed_job(const std::string& path) const;
  [[nodiscard]] Puppet plain_job(const std::string& path, std::optional<uid_t> uid = {}) const;
  // Its stderr. For a process without the shim, the lines that one would have printed, from its events.
  [[nodiscard]] std::string told(const Puppet& puppet) const;

  void ctl(const std::vector<std::string>& args) const;
  [[nodiscard]] long figure(const std::string& path, const std::string& resource, const char* field = "current",
                            const std::string& device = "rxe0") const;

  // What Status says of the cgroup, by device and resource.
  [[nodiscard]] Json devices_of(const std::string& path) const;

  // Contexts and objects.
  using Counts = std::array<long, 2>;
  static Counts kernel_counts(const std::string& path, const std::string& device = "rxe0");
  [[nodiscard]] Counts our_counts(const std::string& path, const std::string& device = "rxe0") const;
  // That both the kernel and the daemon say so.
  [[nodiscard]] testing::AssertionResult holds(const std::string& path, Counts expected) const;

  [[nodiscard]] bool has_kernel_meter() const { return metering_ != Metering::shim; }

  Daemon daemon_{"{}"};

 private:
  std::string root_;
  Metering metering_;
  mutable unsigned spawned_ = 0;
};

// A Soft-RoCE device for one test, since removing one of the guest's own would harm the others.
class SpareDevice {
 public:
  explicit SpareDevice(std::string name);
  SpareDevice(const SpareDevice&) = delete;
  SpareDevice& operator=(const SpareDevice&) = delete;
  ~SpareDevice();

  void rename(std::string name);
  void remove() const;

 private:
  std::string name_;
  std::string link_;
};

// A cgroup v1 hierarchy. Slurm does not start beside one, so its end waits until the kernel has let go of it.
class Version1Hierarchy {
 public:
  Version1Hierarchy(std::string controller, const std::string& cgroup);
  Version1Hierarchy(const Version1Hierarchy&) = delete;
  Version1Hierarchy& operator=(const Version1Hierarchy&) = delete;
  ~Version1Hierarchy();

  [[nodiscard]] std::string folder() const { return mount_.path(cgroup_); }
  void remove_cgroups() const;

 private:
  TempDir mount_;
  std::string controller_;
  std::string cgroup_;
};

// Takes ib_uverbs out of the kernel, with the guest's devices, and puts them back.
void unload_driver();
void load_driver();

// Kills what is in it, and removes it and what is below it.
void remove_cgroup(const std::string& cgroup);

}  // namespace rdmacg::test
