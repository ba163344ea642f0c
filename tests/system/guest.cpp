#include "tests/system/guest.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "loader/mapped_tables.h"
#include "loader/pins.h"

namespace rdmacg::test {
namespace {

Metering chosen_metering() {
  const std::string_view suite = testing::UnitTest::GetInstance()->current_test_info()->test_suite_name();
  if (contains(suite, "ShimOnly")) return Metering::shim;
  const char* name = std::getenv("RDMACG_TEST_METER");
  if (contains(suite, "Kernel") || name == nullptr) return Metering::kernel;
  const std::map<std::string, Metering> all{
      {"shim", Metering::shim}, {"kernel", Metering::kernel}, {"mixed", Metering::mixed}};
  return all.at(name);
}

// Before Linux 7.2, a cgroup that ends with a limit in its rdma.max crashes the kernel when the device goes.
void lift_rdma_max(const std::string& folder) {
  const std::string limits = read_value(folder + "/rdma.max");
  for (const std::string_view line : split(limits, "\n")) {
    const std::string lifted = fmt::format("{} hca_handle=max hca_object=max", split(line, " ").at(0));
    if (line.starts_with(lifted)) continue;
    EXPECT_TRUE(write_value(folder + "/rdma.max", lifted)) << folder;
  }
}

}  // namespace

std::string program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

std::string compiled(const std::string& name, const std::string& libraries) {
  must_run(
      fmt::format("export PKG_CONFIG_PATH={0}/pkgconfig; [ -e {1} ] || "
                  "cc {1}.c -o {1} $(pkg-config --cflags --libs {2}) -Wl,-rpath,{0}",
                  product_path("lib"), program(name), libraries));
  return program(name);
}

std::string cgroup_dir(const std::string& cgroup) { return "/sys/fs/cgroup" + cgroup; }

std::size_t count_lines(const std::string& text, const std::string& containing) {
  return std::ranges::count_if(split(text, "\n"), [&](std::string_view line) { return contains(line, containing); });
}

std::string must_run(const std::string& script) {
  const Outcome outcome = shell(script);
  if (outcome.status != 0)
    throw std::runtime_error(fmt::format("{}: status {}\n{}{}", script, outcome.status, outcome.out, outcome.err));
  return outcome.out;
}

void remove_cgroup(const std::string& cgroup) {
  const std::string folder = cgroup_dir(cgroup);
  if (!write_value(folder + "/cgroup.kill", "1")) return;
  for (const std::string& child : list_folder(folder, AT_FDCWD, Entries::folders))
    remove_cgroup(fmt::format("{}/{}", cgroup, child));
  lift_rdma_max(folder);
  EXPECT_TRUE(eventually([&] { return rmdir(folder.c_str()) == 0 || errno == ENOENT; })) << folder;
}

void unload_driver() {
  must_run("rdma link delete rxe0 && rdma link delete rxe1 && rmmod rdma_ucm rdma_rxe ib_uverbs");
}

void load_driver() {
  must_run(
      "modprobe -d /.modules -a rdma_rxe rdma_ucm && for n in 0 1; do rdma link add rxe$n type rxe netdev net$n; done "
      "&& "
      "chmod 666 /dev/infiniband/*");
}

SpareDevice::SpareDevice(std::string name) : name_(std::move(name)), link_("for-" + name_) {
  shell("ip link delete " + link_);  // a test that was killed may have left it
  must_run(
      fmt::format("ip link add {1} up type dummy && ip address add 198.51.100.1/32 dev {1} && "
                  "rdma link add {0} type rxe netdev {1}",
                  name_, link_));
}

SpareDevice::~SpareDevice() { shell(fmt::format("rdma link delete {}; ip link delete {}", name_, link_)); }

void SpareDevice::rename(std::string name) {
  must_run(fmt::format("rdma dev set {} name {}", name_, name));
  name_ = std::move(name);
}

void SpareDevice::remove() const { must_run("rdma link delete " + name_); }

Version1Hierarchy::Version1Hierarchy(std::string controller, const std::string& cgroup)
    : controller_(std::move(controller)), cgroup_(cgroup) {
  must_run(fmt::format("mount -t cgroup -o {} cgroup {} && mkdir -p {}", controller_, mount_.path(), folder()));
}

void Version1Hierarchy::remove_cgroups() const { shell(fmt::format("cd {} && rmdir -p {}", mount_.path(), cgroup_)); }

// An unmount ends the hierarchy only if its removed cgroups have been freed by then.
Version1Hierarchy::~Version1Hierarchy() {
  remove_cgroups();
  EXPECT_TRUE(eventually([&] {
    return shell(fmt::format(
                     "umount {0}; sleep 0.2; grep -q :{1}: /proc/self/cgroup && mount -t cgroup -o {1} cgroup {0}",
                     mount_.path(), controller_))
               .status != 0;
  }));
}

Guest::Guest(std::string root) : root_(std::move(root)), metering_(chosen_metering()) {
  if (access("/sys/class/infiniband/rxe1", F_OK) != 0)
    throw std::runtime_error("these tests run in the guest; use scripts/test system");
  remove_cgroup(root_);
  // The last test's meter must limit nobody. Loading one takes seconds, so it stays if it will be needed.
  if (!has_kernel_meter()) {
    if (const Result<> done = loader::unload(); !done) throw std::runtime_error(done.error());
  } else if (const auto tables = loader::MappedTables::open()) {
    tables->shared().root_cgroup = 0;
  }
}

Guest::~Guest() {
  remove_cgroup(root_);
  if (HasFailure()) std::cout << daemon_.log().substr(0, 4000);
}

void Guest::write_policy(const std::string& rules, const std::string& settings) const {
  const char* meter = has_kernel_meter() ? R"("meter": "kernel",)" : "";
  daemon_.write_policy(fmt::format("{{\"version\": 1, {}{}\n\"rules\": [{}]}}", meter, settings, rules));
}

void Guest::start(const std::string& rules, const std::string& settings) {
  write_policy(rules, settings);
  daemon_.start();
  if (has_kernel_meter() && call(daemon_.runtime_dir(), "Describe")["parameters"]["meter"] != "kernel") {
    throw std::runtime_error("the kernel meter is not running: " + daemon_.log());
  }
}

std::string Guest::cgroup(const std::string& path) {
  std::string folder = cgroup_dir("");
  for (const std::string_view name : split(path, "/")) {
    if (const auto enabled = write_value(folder + "/cgroup.subtree_control", "+rdma"); !enabled)
      throw std::runtime_error(enabled.error());
    folder += fmt::format("/{}", name);
    mkdir(folder.c_str(), 0755);
  }
  return path;
}

Spawn Guest::metered(const std::string& path, std::vector<std::string> argv, std::optional<uid_t> uid) const {
  Spawn spawn = shimmed(path, std::move(argv), uid);
  if (metering_ == Metering::kernel || (metering_ == Metering::mixed && spawned_++ % 2 == 1))
    spawn.env.erase("LD_PRELOAD");
  return spawn;
}

Spawn Guest::shimmed(const std::string& path, std::vector<std::string> argv, std::optional<uid_t> uid) const {
  return {std::move(argv), daemon_.shim_env(), cgroup_dir(cgroup(path)), uid, {}};
}

Puppet Guest::prepared(const Spawn& spawn, const std::string& device) {
  Puppet puppet(spawn);
  puppet.must("open " + device);
  puppet.must("prepare");
  return puppet;
}

Puppet Guest::job(const std::string& path, std::optional<uid_t> uid) const {
  return prepared(metered(path, {program("puppet")}, uid));
}

Puppet Guest::shimmed_job(const std::string& path) const { return prepared(shimmed(path, {program("puppet")})); }

Puppet Guest::plain_job(const std::string& path, std::optional<uid_t> uid) const {
  Spawn spawn = shimmed(path, {program("puppet")}, uid);
  spawn.env.clear();
  return prepared(spawn);
}

std::string Guest::told(const Puppet& puppet) const {
  if (contains(read_value(fmt::format("/proc/{}/maps", puppet.pid())), "librdmacg-shim")) return puppet.err();
  std::string lines = puppet.err();
  const Json reply = call(daemon_.runtime_dir(), "ListEvents", {{"pid", puppet.pid()}});
  for (const Json& event : reply.at("parameters").at("events")) {
    lines += fmt::format("rdmacg: {} (see: rdmactl why)\n", event.at("message").get<std::string>());
  }
  return lines;
}

void Guest::ctl(const std::vector<std::string>& args) const {
  const Outcome outcome = daemon_.ctl(args);
  if (outcome.status != 0) throw std::runtime_error(fmt::format("rdmactl {}: {}", join(args, " "), outcome.err));
}

long Guest::figure(const std::string& path, const std::string& resource, const char* field,
                   const std::string& device) const {
  const Json usage = daemon_.usage(path, device, resource);
  return usage.is_null() ? 0 : usage.at(field).is_null() ? -1 : usage.at(field).get<long>();
}

Guest::Counts Guest::kernel_counts(const std::string& path, const std::string& device) {
  const std::string text = read_value(cgroup_dir(path) + "/rdma.current");
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line, " =");
    if (words.at(0) == device)
      return {parse_number<long>(words.at(2)).value(), parse_number<long>(words.at(4)).value()};
  }
  throw std::runtime_error(fmt::format("the kernel has no count of {} for {}", device, path));
}

Json Guest::devices_of(const std::string& path) const {
  return call(daemon_.runtime_dir(), "Status", {{"cgroup", path}}).at("parameters").at("cgroups").at(0).at("devices");
}

Guest::Counts Guest::our_counts(const std::string& path, const std::string& device) const {
  const Json devices = devices_of(path);
  if (!devices.contains(device)) return {0, 0};
  return {devices[device]["hca_handle"]["current"], devices[device]["hca_object"]["current"]};
}

testing::AssertionResult Guest::holds(const std::string& path, Counts expected) const {
  const Counts kernel = kernel_counts(path);
  const Counts ours = our_counts(path);
  if (kernel == expected && ours == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the kernel has " << testing::PrintToString(kernel) << " and the daemon "
                                     << testing::PrintToString(ours);
}

}  // namespace rdmacg::test
