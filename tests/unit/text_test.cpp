// Text helpers, and the parsers of what the kernel prints.
#include "base/text.h"

#include "daemon/devices/process_scan.h"
#include "host/cgroups.h"
#include "property.h"

namespace rdmacg {
namespace {

using host::Hierarchy;
using test::holds;

// U+202E, which would reverse the rest of a line.
std::string right_to_left() { return {'\xe2', '\x80', '\xae'}; }

// Whole characters, their pieces, and text that looks like an escape.
std::string awkward_bytes() {
  return test::text_from({"a", "ff", "41", "\x1b", "\n", "\u00e9", "\ufffd", right_to_left(), "\xef", "\xbf", "\xbd",
                          "\xc2", "\x9b", "\xff", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\U0001f600"},
                         8);
}

TEST(Text, AnyBytesSurviveTheTripThroughText) {
  EXPECT_TRUE(holds(2000, [] {
    const std::string bytes = awkward_bytes();
    RC_ASSERT(to_bytes(from_bytes(bytes)) == bytes);
  }));
}

TEST(Text, OnlyWhatIsNotUtf8IsMarked) {
  EXPECT_EQ(from_bytes("caf\u00e9 \U0001f600\n"), "caf\u00e9 \U0001f600\n");
  EXPECT_EQ(from_bytes("caf\xe9"), "caf\ufffde9");
  EXPECT_EQ(from_bytes("\xc0\xaf"), "\ufffdc0\ufffdaf");
  EXPECT_EQ(from_bytes("\xed\xa0\x80"), "\ufffded\ufffda0\ufffd80");
}

TEST(Text, AMarkCannotSpellASlashOrANul) { EXPECT_EQ(to_bytes("\ufffd2f\ufffd00"), "\ufffd2f\ufffd00"); }

TEST(Text, PrintableSpellsOutWhatSteersATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f"), R"(a\x1b[2J\x0a\x7f)");
  EXPECT_EQ(printable("\u009b" + right_to_left()), R"(\xc2\x9b\xe2\x80\xae)");
  EXPECT_EQ(printable(from_bytes("\u00e9\xff")), "\u00e9\\xff");
  EXPECT_TRUE(holds(2000, [] {
    const std::string shown = printable(awkward_bytes());
    for (const std::string& bad : std::vector<std::string>{"\x1b", "\n", "\u009b", right_to_left()})
      RC_ASSERT(!contains(shown, bad));
  }));
}

TEST(Text, BytesGetTheLargestUnitThatFits) {
  EXPECT_EQ(format_bytes(1023), "1023");
  EXPECT_EQ(format_bytes(1536), "1.5K");
  EXPECT_EQ(format_bytes(Count{64} << 30), "64G");
  EXPECT_EQ(format_bytes(UINT64_MAX), "16.0E");
}

constexpr const char* kVersion1 =
    "25 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
    "31 25 0:27 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw shared:10 master:2 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 / /sys/fs/cgroup/freezer rw - cgroup cgroup rw,freezer\n"
    "34 25 0:30 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd\n";

std::string mount_of(std::string_view name, const std::string& mountinfo) {
  const auto hierarchy = Hierarchy::find(name, mountinfo);
  return hierarchy ? hierarchy->mount() : hierarchy.error();
}

TEST(Hierarchy, AutoTakesVersion2AndElseTheFreezer) {
  const std::string unified = "35 25 0:31 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";
  EXPECT_EQ(mount_of("auto", kVersion1 + unified), "/sys/fs/cgroup/unified");
  EXPECT_EQ(mount_of("auto", kVersion1), "/sys/fs/cgroup/freezer");
  EXPECT_EQ(mount_of("auto", "- - -\n\n1 2 - cgroup2\n"), "the unified cgroup hierarchy is not mounted");
}

TEST(Hierarchy, ControllerIsFoundByItsWholeName) {
  EXPECT_EQ(mount_of("cpu", kVersion1), "/sys/fs/cgroup/cpu,cpuacct");
  EXPECT_EQ(mount_of("systemd", kVersion1), "/sys/fs/cgroup/systemd");
  EXPECT_EQ(mount_of("rdma", kVersion1), "the rdma cgroup hierarchy is not mounted");
}

TEST(Hierarchy, MountThatShowsMostWinsAndEscapesAreUndone) {
  EXPECT_EQ(mount_of("unified",
                     "40 25 0:31 /job /run/part rw - cgroup2 none rw\n"
                     "41 25 0:31 / /mnt/all\\040groups rw - cgroup2 none rw\n"),
            "/mnt/all groups");
}

TEST(Host, CpuListsAreCounted) {
  EXPECT_EQ(host::count_cpus(""), 0);
  EXPECT_EQ(host::count_cpus("0"), 1);
  EXPECT_EQ(host::count_cpus("0-3,8,64-127"), 69);
}

TEST(Host, TagsAreTheBytesOfHeldOpenFileLocks) {
  const auto tags = [](const char* line) {
    const auto range = daemon::parse_tags(line);
    return range ? fmt::format("{}-{}", range->first, range->last) : "none";
  };
  EXPECT_EQ(tags("1: POSIX  ADVISORY  WRITE 812 08:01:77 5 5"), "none");
  EXPECT_EQ(tags("2: OFDLCK ADVISORY  READ -1 00:05:123 4711 4711"), "4711-4711");
  EXPECT_EQ(tags("2: -> OFDLCK ADVISORY  WRITE -1 00:05:123 6 6"), "none");
  EXPECT_EQ(tags("3: OFDLCK ADVISORY  READ -1 08:01:78 0 EOF"), "none");
  EXPECT_EQ(tags("4: OFDLCK ADVISORY  READ -1 08:01:79 0 99999999"), "none");
  EXPECT_EQ(tags("lock:\t1: OFDLCK ADVISORY  READ -1 00:05:123 20 21"), "20-21");
}

}  // namespace
}  // namespace rdmacg
