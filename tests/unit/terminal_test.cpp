// What rdmactl reads from people, and how it lays text out for them.
#include <gmock/gmock.h>

#include "cli/common/filter.h"
#include "cli/common/layout.h"
#include "cli/common/table.h"

namespace rdmacg::cli {
namespace {

using testing::ElementsAre;

TEST(Table, AlignsTextLeftAndNumbersRight) {
  Table table({{"NAME"}, {"USE", Table::Style::number}, {"NOTE"}});
  EXPECT_THAT(table.lines(), ElementsAre("NAME USE NOTE"));
  table.add({"caf\u00e9s", "1"});
  table.add_tall({{"b"}, {"12345"}, {"one", "two"}});
  EXPECT_THAT(table.lines(), ElementsAre("NAME    USE NOTE", "caf\u00e9s     1", "b     12345 one", "            two"));
}

TEST(Table, SpellsOutWhatSteersATerminalAndNothingElse) {
  Table table({{"CGROUP"}, {"USE"}});
  table.add({"a\x1b[2J\n\xff", "1"});
  table.add({R"(a\x2db.slice)", "2"});
  EXPECT_THAT(table.lines(), ElementsAre("CGROUP           USE", R"(a\x1b[2J\x0a\xff 1)", R"(a\x2db.slice     2)"));
}

TEST(Table, ANameThatLeavesNoRoomGetsALineOfItsOwn) {
  const std::string fitting(line_width() - 4, 'a');
  Table table({{"CGROUP", Table::Style::name}, {"USE", Table::Style::number}});
  table.add({fitting + "b", "1"});
  table.add({"/c", "2"});
  EXPECT_THAT(table.lines(), ElementsAre("CGROUP USE", fitting + "b", "         1", "/c       2"));
  table.add({fitting, "3"});
  EXPECT_EQ(table.lines().back(), fitting + "   3");
}

TEST(Layout, ALongNameLosesItsMiddleAndNoHalfOfACharacter) {
  EXPECT_EQ(shortened("abcdefghij", 10), "abcdefghij");
  EXPECT_EQ(shortened("abcdefghij", 7), "ab..hij");
  EXPECT_EQ(shortened("\u00e9\u00e9\u00e9\u00e9\u00e9", 4), "\u00e9..\u00e9");
  EXPECT_EQ(shortened("docker-" + std::string(64, 'f') + ".scope", 40), "docker-ffffffffffff...scope");
}

TEST(Moments, AreSpansOrTimes) {
  using namespace std::chrono_literals;
  const WallTime now = parse_time("2026-03-08T12:00:00.000Z").value_or(WallTime());
  EXPECT_EQ(parse_moment("7d", now), now - 168h);
  EXPECT_EQ(parse_moment("90 Min", now), now - 90min);
  EXPECT_EQ(parse_moment("2026-03-08T11:00Z", now), now - 1h);
  EXPECT_EQ(parse_time("2026-03-08T17:30:00.000+05:30"), now);
  for (const char* text : {"", "7", "-1d", "2026-02-30", "99999999999999999999d"})
    EXPECT_FALSE(parse_moment(text, now)) << text;
}

}  // namespace
}  // namespace rdmacg::cli
