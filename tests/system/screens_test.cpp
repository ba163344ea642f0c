// What fits on one screen of a busy node.
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;

// A terminal of 80 by 24.
class Terminal {
 public:
  Terminal(const Environment& env, const std::string& command)
      : server_({{"sh", "-c", "exec " + tmux_ + "-D"}, env, "", {}, {}}) {
    if (!eventually([&] { return access(folder_.path("tmux").c_str(), F_OK) == 0; }))
      throw std::runtime_error("no tmux");
    must_run(tmux_ + "new-session -d -x 80 -y 24 " + command);
  }

  // With the escapes of its colours.
  testing::AssertionResult shows(const testing::Matcher<const std::string&>& wanted) const {
    std::string screen;
    return testing::AssertionResult(
               eventually([&] { return wanted.Matches(screen = must_run(tmux_ + "capture-pane -pe")); }))
           << "\n"
           << screen;
  }

  void press(const std::string& key) const { must_run(tmux_ + "send-keys " + key); }
  [[nodiscard]] bool is_open() const { return shell(tmux_ + "has-session").status == 0; }

 private:
  TempDir folder_;
  std::string tmux_ = fmt::format("tmux -S {}/tmux ", folder_.path());
  Subprocess server_;
};

class Screens : public Guest {
 protected:
  // Eight jobs on five devices. Job 106 has most of one table, and job 102 is at a small limit.
  Screens() {
    start(R"({"cgroup": "@slurm-job", "limits": {"qp": 4}})",
          R"("devices": [{"device": "*", "capacity": {"ah": 1000}}],)");
    const std::array devices{"rxe0", "rxe1", "spare0", "spare1", "spare2"};
    for (int number = 100; number < 108; ++number) {
      ctl({"label", "--job", std::to_string(number), "name=a-long-name-for-a-job", "account=physics"});
      const std::string path = fmt::format("/test/slurmstepd.scope/job_{}/step_0/user/task_0", number);
      jobs_.push_back(
          prepared(metered(path, {program("puppet")}, number == 106 ? 65534 : kAlice), devices.at(number % 5)));
      jobs_.back()(number == 102 ? "make qp 9" : "make qp");
    }
    jobs_.at(6).must("make ah 930");
  }

  std::array<SpareDevice, 3> spares_{SpareDevice("spare0"), SpareDevice("spare1"), SpareDevice("spare2")};
  std::vector<Puppet> jobs_;
};

TEST_F(Screens, TheHogIsInTheFirstRowAndEveryListFitsEightyColumns) {
  const Terminal terminal(daemon_.env(), product_path("bin/rdmactl"));
  const auto first_row = [](const std::string& row) { return ContainsRegex("TIGHTEST[^\n]*\n[^ \n]*" + row); };
  const auto red = HasSubstr("\x1b[31m");
  EXPECT_TRUE(terminal.shows(AllOf(first_row("106 +nobody +[^ ]+ +rxe1 +ah +930 +- +- +93%"),
                                   ContainsRegex("rxe1 +ah +\\[\\|+ *\\] +93% 930"), HasSubstr("spare2"),
                                   HasSubstr("107 "), red)));
  terminal.press("Enter");
  EXPECT_TRUE(terminal.shows(AllOf(HasSubstr("account=physics"), ContainsRegex("puppet +930"))));
  terminal.press("Enter '<'");
  EXPECT_TRUE(terminal.shows(first_row("102 .* qp +4 +4 100%")));
  jobs_.at(6).must("make ah 10");
  EXPECT_TRUE(terminal.shows(HasSubstr("94% 940")));
  terminal.press("q");
  EXPECT_TRUE(eventually([&] { return !terminal.is_open(); }));
  EXPECT_TRUE(Terminal(daemon_.env(), "env NO_COLOR=1 " + product_path("bin/rdmactl"))
                  .shows(AllOf(HasSubstr("nobody"), Not(red))));

  const auto lines_of = [&](const std::vector<std::string>& words) {
    std::string text = daemon_.ctl(words).out;
    for (const std::string_view line : split(text, "\n")) {
      EXPECT_LE(std::ranges::count_if(line, [](char c) { return (c & 0xc0) != 0x80; }), 80) << line;
    }
    return text;
  };
  EXPECT_THAT(lines_of({"status"}), AllOf(HasSubstr("107"), Not(ContainsRegex(" 0 +- +0 +0\n"))));
  EXPECT_THAT(lines_of({"status", "--user", "nobody"}),
              AllOf(HasSubstr("106"), Not(HasSubstr("107")), Not(HasSubstr("hca_object"))));
  EXPECT_THAT(lines_of({"events", "--device", "spare0"}), HasSubstr("job 102"));
  EXPECT_THAT(lines_of({"events", "--device", "rxe*"}), HasSubstr("No events"));
  jobs_.clear();
  remove_cgroup("/test");
  EXPECT_EQ(count_lines(lines_of({"history", "--since", "1h"}), " 1501 "), 7);
  EXPECT_THAT(lines_of({"history", "--last", "3"}), HasSubstr("These are the newest 3"));
  EXPECT_THAT(lines_of({"history", "--job", "102"}), HasSubstr("qp 4 of 4 (1 refused)"));
  EXPECT_THAT(lines_of({"report", "--by", "account"}), ContainsRegex("physics +8 +1 "));
}

}  // namespace
}  // namespace rdmacg::test
