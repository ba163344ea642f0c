#include <span>

#include "base/json.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/matcher.h"
#include "policy/presets.h"
#include "policy/reader.h"
#include "policy/run_chain.h"
#include "policy/writer.h"
#include "property.h"
#include "tests/support/subprocess.h"

namespace rdmacg::policy {
namespace {

using enum Resource;
using test::holds;
using test::text_from;
using Kind = Limit::Kind;
using Cases = std::vector<std::pair<std::string, std::string>>;

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "accepted" : result.error();
}

std::string error_in(const std::string& text) { return error_of(parse_file(text, "p.json")); }

// The policy in its one spelling, or the error.
std::string reading_of(const std::string& text) {
  const auto file = parse_file(text, "p.json");
  return file ? to_file_text(*file) : file.error();
}

// The members start at column 1 of line 2.
std::string with_rule(const std::string& members) { return "{\"rules\": [{\n" + members + "}]}"; }
std::string with_limits(const std::string& members) {
  return "{\"rules\": [{\"cgroup\": \"/a\", \"limits\": {\n" + members + "}}]}";
}

std::string repeated(std::string_view piece, std::size_t times) {
  std::string text;
  for (std::size_t i = 0; i < times; ++i) text += piece;
  return text;
}

TEST(PolicyErrors, SyntaxErrorsNameLineColumnAndCause) {
  const std::string quotes = R"(unexpected text; keys, words and sizes such as "64G" go in double quotes)";
  const Cases cases{
      {"{\"rules\": [\n", "2:1: the file ends early; a closing } or ] is missing"},
      {"{\"version\": 1\n  \"rules\": []}", "2:3: unexpected string literal; expected '}' or a comma"},
      {R"({"version": 1,, })", "1:15: unexpected ','; expected string literal"},
      {R"({"rules": [,]})", "1:12: unexpected ','; expected '[', '{', or a literal"},
      {R"({"version", 1})", "1:11: unexpected ','; expected ':'"},
      {R"({"version": })", "1:13: unexpected '}'; expected '[', '{', or a literal"},
      {"{}\n{}", "2:1: unexpected '{'; expected end of input"},
      {"{},", "1:3: unexpected ','; expected end of input"},
      {"{version: 1}", "1:2: " + quotes},
      {with_limits(R"("mr_mem": 64G)"), "2:13: " + quotes},
      {"{'version': 1}", "1:2: JSON needs straight double quotes (\")"},
      {"{\u201cversion\u201d: 1}", "1:2: JSON needs straight double quotes (\")"},
      {"{\"version\":\u00a01}", "1:12: this is a no-break space; use an ordinary one"},
      {"{\"mode\": \"\xe9\"}", "1:10: this text is not UTF-8; save the file as UTF-8"},
      {std::string("\xff\xfe{\0}\0", 6), "1:1: this looks like UTF-16; save the file as UTF-8"},
      {std::string("{}  \n\0", 6), "2:1: a NUL byte is not text"},
      {R"({"rules": [{} {}]})", "1:15: unexpected '{'; expected ']' or a comma"},
      {R"({"rules": [{}})", "1:14: unexpected '}'; expected ']' or a comma"},
      {R"({"version" = 1})", "1:12: unexpected '='; expected ':'"},
      {R"({"version": 1; })", "1:14: unexpected ';'; expected '}' or a comma"},
      {R"({"unsafe_backstops": True})", "1:22: " + quotes},
      {"{\"mode\": \"observe\n}", "1:10: this text has no closing \" on its line"},
      {R"({"mode": "obs)", "1:10: this text has no closing \" on its line"},
      {"{\"mode\": \"a\tb\"}", "1:10: this text has a tab or another control character; remove it"},
      {with_rule(R"("cgroup": "/a\x2db.slice")"),
       R"(2:11: this text has a backslash that starts no JSON escape; write \\ for a backslash)"},
      {with_limits(R"("qp": 4,096)"), "2:8: this comma could mean thousands or decimals; leave it out"},
      {with_limits(R"("qp": 010)"), "2:7: this is not a JSON number; leave out leading zeros and separators"},
      {with_limits(R"("qp": 1.000.000)"), "2:7: this is not a JSON number; leave out leading zeros and separators"},
      {with_limits(R"("qp": 1.)"), "2:7: this is not a JSON number; leave out leading zeros and separators"},
      {"```json\n{}\n```", "1:1: this line is Markdown, not JSON; remove it"},
      {"{\x1b[0m}", "1:2: this is a control character; remove it"},
      {"{} /* open", "1:4: this comment has no closing */"},
      {with_limits(R"("qp": 1e999)"), R"(2:7: this number is too large; write "max" for no limit)"},
  };
  for (const auto& [text, error] : cases) EXPECT_EQ(error_in(text), "p.json:" + error) << text;
}

TEST(PolicyErrors, WrongKeysAndValuesNameLineColumnAndCause) {
  const Cases cases{
      {"[]", "1:1: a policy must be an object in { }"},
      {R"({"future": 0, "version": 2})", "1:26: this rdmacg reads policy version 1, not 2"},
      {R"({"rules": {}})", R"(1:11: "rules" must be a list in [ ])"},
      {R"({"rules": [1]})", "1:12: a rule must be an object in { }"},
      {R"({"rule": []})", R"(1:2: unknown key "rule" in a policy; did you mean "rules"?)"},
      {R"({"mode": "obsreve"})", R"(1:10: mode: unknown value "obsreve"; did you mean "observe"?)"},
      {R"({"on_daemon_loss": "stop"})", R"(1:20: on_daemon_loss: unknown value "stop"; expected one of: allow, deny)"},
      {R"({"mode": true})", "1:10: mode: expected a number or text in quotes, not true"},
      {"{\"rules\": [],\n \"Rules\": []}", R"(2:2: duplicate key "rules")"},
      {with_rule(R"("limits": {})"), R"(1:12: this rule has no "cgroup")"},
      {with_rule(R"("limts": {})"), R"(2:1: unknown key "limts" in a rule; did you mean "limits"?)"},
      {with_rule(R"("qp": 1)"), R"(2:1: unknown key "qp" in a rule; it belongs inside "limits")"},
      {with_rule(R"("cgroup": "@slurm")"), R"(2:11: cgroup: unknown preset "@slurm"; did you mean "@slurm-job"?)"},
      {with_rule(R"("cgroup": "job")"),
       R"(2:11: cgroup: "job" is neither a path that starts with / nor a preset that starts with @)"},
      {with_rule(R"("cgroup": "//sys/fs/cgroup/a")"),
       "2:11: cgroup: leave out /sys/fs/cgroup; the path starts below the mount"},
      {with_rule(R"("cgroup": "/a/../b")"), R"(2:11: cgroup: no cgroup can be called "..")"},
      {with_rule(R"("cgroup": "/a**")"), "2:11: cgroup: ** must stand alone between slashes; within a name use *"},
      {with_rule(R"("cgroup": "/a /")"),
       "2:11: cgroup: the last name ends in white space; remove it, or write * in its place"},
      {with_rule(R"("cgroup": "/)" + std::string(4096, 'a') + '"'), "2:11: cgroup: longer than 4096 bytes"},
      {with_rule(R"("cgroup": ["/a"])"), "2:11: cgroup: expected a number or text in quotes, not a list"},
      {with_rule(R"("device": "")"), "2:11: device: expected a device name or a glob, such as mlx5_*"},
      {with_rule(R"("device": "mlx5_0:1")"),
       R"(2:11: device: "mlx5_0:1" has a ':'; give one device name without a port, in which only * is special)"},
      {with_rule(R"("backstop": {"qp": 1})"),
       R"(2:14: unknown key "qp" in "backstop"; expected one of: hca_handle, hca_object)"},
      {with_rule(R"("unsafe_backstops": true)"),
       R"(2:1: unknown key "unsafe_backstops" in a rule; it belongs at the top level, beside "rules")"},
      {R"({"cgroup": "/a"})", R"(1:2: unknown key "cgroup" in a policy; it belongs in a rule, inside "rules")"},
      {R"({"onDaemonLoss": "deny"})", R"(1:2: unknown key "onDaemonLoss" in a policy; did you mean "on_daemon_loss"?)"},
      {R"({"unsafe_backstops": 1})", "1:22: unsafe_backstops: expected true or false"},
      {with_limits(R"("qp": 1, "qp": 2)"), R"(2:10: duplicate key "qp")"},
      {with_limits(R"("qp": -1)"), R"(2:7: qp: "-1" is negative; write "max" for no limit)"},
      {with_limits(R"("qp": 9223372036854775808)"),
       R"(2:7: qp: "9223372036854775808" is too large; write "max" for no limit)"},
      {with_limits(R"("qp": 18446744073709551617)"),
       R"(2:7: qp: "18446744073709551617" is too large; write "max" for no limit)"},
      {with_limits(R"("mr_mem": "8388608T")"), R"(2:11: mr_mem: "8388608T" is too large; write "max" for no limit)"},
      {with_limits(R"("qp": 1.5)"), R"(2:7: qp: "1.5" is not a whole number)"},
      {with_limits(R"("qp": 20.000)"),
       R"(2:7: qp: "20.000" has a separator that could mean thousands or decimals; leave it out)"},
      {with_limits(R"("qp": "4,096")"),
       R"(2:7: qp: "4,096" has a separator that could mean thousands or decimals; leave it out)"},
      {with_limits(R"("qp": "4K")"), R"(2:7: qp: "4K" is not a plain number; only mr_mem takes a unit)"},
      {with_limits(R"("qp": "none")"), R"(2:7: qp: "none" is not a limit; give a number, or "max" for no limit)"},
      {with_limits(R"("qp": null)"), "2:7: qp: expected a number or text in quotes, not null"},
      {with_limits(R"("qp": "101%")"), "2:7: qp: a share is a number from 0% to 100%"},
      {with_limits(R"("qp": {})"), R"(2:7: qp: expected {"per_cpu": N} or {"per_gpu": N})"},
      {with_limits(R"("qp": {"percpu": 1})"), R"(2:8: unknown key "percpu" in a limit; did you mean "per_cpu"?)"},
      {with_limits(R"("mr_mem": "1X")"),
       R"(2:11: mr_mem: "1X" has an unknown unit; use K, M, G or T (powers of 1024))"},
      {with_limits(R"("fmr": "5%")"),
       "2:8: fmr: a device has no table of fmr, so its limit cannot be a share; give a number"},
  };
  for (const auto& [text, error] : cases) EXPECT_EQ(error_in(text), "p.json:" + error) << text;
}

// The place and the cause are worked out beside the parser, so try them on every kind of breakage.
TEST(PolicyErrors, SyntaxIsJudgedAsByThePlainParser) {
  EXPECT_TRUE(holds(5000, [] {
    const std::string text = "[" +
                             text_from({"{", "}", "[", "]", ":", ",0", "\"a\"", "\"", "\\", "1", "0", "-", ".", "e",
                                        "true", " ", "\n", "\xe9"},
                                       8) +
                             "]";
    const auto document = parse_document(text);
    RC_ASSERT(document.has_value() == Json::accept(text));
    if (!document) RC_ASSERT(document.error().offset <= text.size() && !document.error().cause.empty());
  }));
}

TEST(PolicyErrors, ResourceIsSuggestedForWhatOtherToolsCallIt) {
  for (const auto& [typed, key] : Cases{{"hcaHandles", "hca_handle"},
                                        {"HcaObjects", "hca_object"},
                                        {"hca-handles", "hca_handle"},
                                        {"handles", "hca_handle"},
                                        {"contexts", "hca_handle"},
                                        {"objects", "hca_object"},
                                        {"maxQp", "qp"},
                                        {"num_qps", "qp"},
                                        {"qp_limit", "qp"},
                                        {"max_srq", "srq"},
                                        {"queuePairs", "qp"},
                                        {"mrMem", "mr_mem"},
                                        {"max_mr_mem", "mr_mem"},
                                        {"max_mr_size", "mr_mem"},
                                        {"memory", "mr_mem"},
                                        {"mem", "mr_mem"},
                                        {"memory_regions", "mr"},
                                        {"address_handles", "ah"}}) {
    EXPECT_EQ(resource_suggestion(typed), "; did you mean \"" + key + "\"?") << typed;
  }
  for (const char* unrelated : {"update", "zq", "ahead", "", "_"})
    EXPECT_TRUE(resource_suggestion(unrelated).starts_with("; expected one of: cq, qp")) << unrelated;
}

TEST(PolicyErrors, PositionsAreThoseThatAnEditorShows) {
  const Cases cases{
      {"\xef\xbb\xbf{\"mode\": 0}", "1:10"},
      {"{\r\n\r\n\"mode\": 0}", "3:9"},
      {"{\r\r\"mode\": 0}", "3:9"},
      {"{/* \u00e9\u20ac */\"mode\": 0}", "1:18"},
      {"# \"a\n{/* b\n*/\"rules\": [{\"cgroup\": \"/\",},], // c\n\"mode\": 0}", "4:9"},
  };
  for (const auto& [text, at] : cases) {
    EXPECT_EQ(error_in(text), "p.json:" + at + R"(: mode: unknown value "0"; expected one of: enforce, observe)");
  }
}

TEST(PolicyBounds, FourMebibytesIsTheMost) {
  const std::string full = "{}" + std::string(kMaxFileBytes - 2, ' ');
  EXPECT_EQ(error_in(full), "accepted");
  EXPECT_EQ(error_in(full + " "), "p.json:1:1: the file is larger than 4 MiB");
  EXPECT_EQ(error_of(read_policy_file("/dev/zero")), "/dev/zero:1:1: the file is larger than 4 MiB");
}

TEST(PolicyBounds, ThirtyTwoLevelsIsTheMost) {
  EXPECT_TRUE(parse_document(std::string(32, '[') + std::string(32, ']')));
  EXPECT_EQ(error_in(std::string(1'000'000, '[')), "p.json:1:33: nested more than 32 levels deep");
}

// If the cost of any of these grew with the square of its size, this test would not end.
TEST(PolicyBounds, LargeFilesOfAnyShapeAreRead) {
  const std::string rules = repeated(R"({"cgroup":"/a","limits":{"qp":1}},)", 30'000);
  EXPECT_EQ(parse_file(R"({"rules":[)" + rules + "]}", "p.json").value().rules.size(), 30'000);
  EXPECT_EQ(error_in(repeated("/**/#\n", 300'000) + "[]"), "p.json:300001:1: a policy must be an object in { }");
  EXPECT_EQ(error_in("{" + repeated(R"("version":1,)", 100'000) + "}"), R"(p.json:1:14: duplicate key "version")");
  EXPECT_TRUE(error_in("[" + repeated("0,", 700'000) + "]").ends_with(": this is more values than a policy can have"));
  EXPECT_EQ(error_in(repeated("/* ", 1'000'000)), "p.json:1:1: this comment has no closing */");
  EXPECT_TRUE(error_in(with_limits('"' + std::string(1'000'000, 'q') + "\":1")).starts_with("p.json:2:1: unknown key"));
  EXPECT_EQ(error_in(with_limits(R"("qp": "1.)" + std::string(1'000'000, '0') + '"')), "accepted");
}

TEST(PolicyReader, ReadsEveryField) {
  const File file = parse_file(R"({
    "version": 1, "mode": "enforce", "on_daemon_loss": "deny", "cgroup_hierarchy": "freezer",
    "rules": [
      { "cgroup": "@slurm-job", "device": "mlx5_*", "backstop": { "hca_object": 50000 }, "terminate_after": 1000,
        "limits": { "qp": { "per_cpu": 32 }, "cq": "12.5%", "ah": "max", "pd": 0, "mr_mem": "64G" } },
      { "cgroup": "/a//b/", "mode": "observe" }
    ]})",
                               "p.json")
                        .value();
  EXPECT_EQ(file.mode, Mode::enforce);
  EXPECT_EQ(file.on_daemon_loss, OnLoss::deny);
  EXPECT_EQ(file.cgroup_hierarchy, "freezer");
  ASSERT_EQ(file.rules.size(), 2);
  LimitSet limits;
  limits[qp] = {Kind::per_cpu, 32};
  limits[cq] = {Kind::share, 125'000};
  limits[ah] = {Kind::max, 0};
  limits[pd] = {Kind::count, 0};
  limits[mr_mem] = {Kind::count, Count{64} << 30};
  const Rule& first = file.rules[0];
  EXPECT_EQ(first.limits, limits);
  EXPECT_EQ(first.device, "mlx5_*");
  EXPECT_EQ(first.backstop[hca_object], (Limit{Kind::count, 50'000}));
  EXPECT_EQ(first.terminate_after, 1000);
  EXPECT_EQ(first.source, "p.json:4");
  EXPECT_EQ(file.rules[1].cgroup, "/a/b");
  EXPECT_EQ(file.rules[1].device, "*");
  EXPECT_EQ(file.rules[1].mode, Mode::observe);
}

TEST(PolicyReader, FilesAsPeopleWriteThemMeanTheSame) {
  const std::string plain = R"({"rules": [{"cgroup": "@user", "limits": {"qp": 4096, "mr_mem": "64G"}}]})";
  for (const std::string& text : {
           "\xef\xbb\xbf" + plain,
           "# limits\r\n// for \"users\r\n/* all, ] */" + plain + "\r\n# end",
           std::string(R"({"rules": [{"cgroup": "@user", "limits": {"qp": 4096, "mr_mem": "64G",}, /**/ },],})"),
           std::string(R"({"Rules": [{"CGROUP": " @User ", "Limits": {"QP": "4096", "mr_mem": "64 GiB"}}]})"),
           std::string(
               R"({"version": "1", "rules": [{"limits": {"mr_mem": "64gb", "qp": 4096.0}, "cgroup": "@user"}]})"),
           std::string(
               R"({"$schema": "x", "rules": [{"cgroup": "@user", "limits": {"qp": 4.096e3, "mr_mem": 68719476736}}]})"),
       }) {
    EXPECT_EQ(reading_of(text), to_file_text(parse_file(plain, "p.json").value())) << text;
  }
}

TEST(PolicyReader, CommentMarksAndCommasInsideStringsAreText) {
  EXPECT_EQ(parse_file(with_rule(R"("cgroup": "/*/a\"#,]/**/b\\" # c)"
                                 "\n"),
                       "p.json")
                .value()
                .rules.at(0)
                .cgroup,
            R"(/*/a"#,]/**/b\)");
}

TEST(PolicyReader, EveryShippedExampleLoads) {
  int examples = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(EXAMPLES_DIR)) {
    if (entry.path().extension() != ".json") continue;
    EXPECT_EQ(error_of(read_policy_file(entry.path())), "accepted");
    ++examples;
  }
  EXPECT_GT(examples, 0);
}

TEST(PolicyWriter, WhatItWritesReadsBackTheSame) {
  EXPECT_TRUE(holds(300, [] {
    Rule rule;
    rule.cgroup =
        parse_cgroup_pattern("/x" + text_from({"a", "*b", "/c", "\"", "\\", "#", "\u00e9", ",]", "\t-"}, 6)).value();
    rule.device = "d" + text_from({"*", "0", "_"}, 3);
    rule.mode = *rc::gen::element(Mode::enforce, Mode::observe);
    const auto count =
        rc::gen::map(rc::gen::arbitrary<Count>(), [](Count bits) { return (bits / 2 << bits % 41) & kMaxCount; });
    for (const Resource resource : kResources) {
      const int kind = *rc::gen::element(0, 1, 2, 3, 4);
      if (kind == 0) rule.limits[resource] = {Kind::count, *count};
      if (kind == 1) rule.limits[resource] = {Kind::per_cpu, *count};
      if (kind == 2) rule.limits[resource] = {Kind::max, 0};
      if (kind == 3 && info_of(resource).has_table)
        rule.limits[resource] = {Kind::share, *rc::gen::arbitrary<Count>() % 1'000'001};
    }
    if (*rc::gen::arbitrary<bool>()) rule.backstop[hca_handle] = {Kind::count, *count % 1000};
    if (*rc::gen::arbitrary<bool>()) rule.terminate_after = *count;

    const File file = parse_file(to_file_text({"", Mode::observe, OnLoss::deny, "cpuset", {rule, rule}}), "p").value();
    const auto fields = [](const Rule& r) {
      return std::tie(r.cgroup, r.device, r.mode, r.limits, r.backstop, r.terminate_after);
    };
    RC_ASSERT((file.mode == Mode::observe && file.on_daemon_loss == OnLoss::deny && file.cgroup_hierarchy == "cpuset"));
    RC_ASSERT((file.rules.size() == 2 && fields(file.rules[1]) == fields(rule)));
    RC_ASSERT((parse_assignments(to_assignments(rule.limits)).value() == rule.limits));
  }));
}

class PolicyFolder : public testing::Test {
 protected:
  test::TempDir folder;
  const std::string main_file = folder.path("policy.json");
};

TEST_F(PolicyFolder, DropInsFollowTheFileInNameOrder) {
  folder.write("policy.json", R"({"on_daemon_loss": "allow", "rules": [{"cgroup": "/main"}]})");
  folder.write("policy.d/9-b.json", R"({"rules": [{"cgroup": "/9"}]})");
  folder.write("policy.d/10-a.json", R"({"on_daemon_loss": "deny", "rules": [{"cgroup": "/10"}]})");
  for (const char* name : {".#lock.json", "a.json~", "a.json.dpkg-old", "README"})
    folder.write(std::string("policy.d/") + name, "x");
  Policy policy = load(main_file, IfMissing::fail).value();
  std::vector<std::string> order;
  for (const Rule* rule : policy.rules()) order.push_back(rule->cgroup);
  EXPECT_EQ(join(order, " "), "/main /10 /9");
  EXPECT_EQ(policy.on_daemon_loss(), OnLoss::deny);
}

TEST_F(PolicyFolder, OneBadDropInFailsTheWhole) {
  folder.write("policy.json", "{}");
  folder.write("policy.d/a.json", "\n[]");
  EXPECT_EQ(error_of(load(main_file, IfMissing::go_on)),
            folder.path("policy.d/a.json:2:1: a policy must be an object in { }"));
}

TEST_F(PolicyFolder, MissingFileIsAnErrorOnlyIfItWasAskedFor) {
  EXPECT_EQ(error_of(load(main_file, IfMissing::fail)), "cannot read " + main_file + ": No such file or directory");
  Policy policy = load(main_file, IfMissing::go_on).value();
  EXPECT_TRUE(policy.rules().empty());
  EXPECT_EQ(policy.on_daemon_loss(), OnLoss::allow);
}

TEST_F(PolicyFolder, TopLevelObserveTurnsTheRulesOfEveryFile) {
  folder.write("policy.json", R"({"rules": [{"cgroup": "/a", "mode": "enforce"}]})");
  folder.write("policy.d/trial.json", R"({"mode": "observe"})");
  EXPECT_EQ(load(main_file, IfMissing::fail).value().rules().at(0)->mode, Mode::observe);
}

TEST_F(PolicyFolder, EmptiedOrMaskedFileHoldsNoRules) {
  folder.write("policy.json", R"({"rules": [{"cgroup": "/a"}]})");
  folder.write("policy.d/empty.json", "");
  folder.write("policy.d/comments.json", "\xef\xbb\xbf// {\"mode\": \"observe\"}\n/* off */\n");
  std::filesystem::create_symlink("/dev/null", folder.path("policy.d/masked.json"));
  const Policy policy = load(main_file, IfMissing::fail).value();
  EXPECT_EQ(policy.files.size(), 4);
  EXPECT_EQ(policy.rules().size(), 1);
  EXPECT_EQ(policy.mode(), Mode::enforce);
}

TEST_F(PolicyFolder, SourcesKeepTheTextOfABadFile) {
  folder.write("policy.json", "[");
  EXPECT_EQ(read_sources(main_file, IfMissing::fail).value(), (std::vector<Source>{{main_file, "["}}));
}

TEST_F(PolicyFolder, CandidateTakesThePlaceOfItsNameOrElseOfTheMainFile) {
  folder.write("policy.json", "main");
  folder.write("policy.d/10-a.json", "a");
  folder.write("policy.d/site.json", "site");
  const auto texts_with = [&](const Source& candidate) {
    const auto sources = read_sources(main_file, IfMissing::go_on, candidate);
    if (!sources) return sources.error();
    std::vector<std::string> texts;
    for (const Source& source : *sources) texts.push_back(source.text);
    return join(texts, " ");
  };
  EXPECT_EQ(texts_with({"/x/20-b.json", "new"}), "main a new site");
  EXPECT_EQ(texts_with({"/x/site.json", "new"}), "main a new");
  EXPECT_EQ(texts_with({"/x/other.json", "new"}), "new a site");
  EXPECT_EQ(texts_with({"/x/other.json", " "}),
            "/x/other.json:1:1: the file is empty; for a policy without rules, write {}");
}

TEST(PolicyAssembly, OneFileAloneKeepsTheModesOfItsRules) {
  const std::string text = R"({"mode": "observe", "rules": [{"cgroup": "/a"}]})";
  EXPECT_EQ(parse_file(text, "p").value().rules.at(0).mode, Mode::enforce);
  EXPECT_EQ(assemble({{"p", text}}).value().rules().at(0)->mode, Mode::observe);
  EXPECT_EQ(assemble({{"p", text}, {"q", R"({"mode": "enforce"})"}}).value().rules().at(0)->mode, Mode::enforce);
}

TEST(PolicyAssembly, LastFileDecidesOnUnsafeBackstops) {
  const Source accepting{"p", R"({"unsafe_backstops": true})"};
  EXPECT_FALSE(assemble({}).value().unsafe_backstops());
  EXPECT_TRUE(assemble({accepting, {"q", "{}"}}).value().unsafe_backstops());
  EXPECT_FALSE(assemble({accepting, {"q", R"({"unsafe_backstops": "False"})"}}).value().unsafe_backstops());
  EXPECT_EQ(parse_file(reading_of(accepting.text), "p").value().unsafe_backstops, true);
}

TEST(PolicyAssembly, FingerprintFollowsTheMeaning) {
  const auto of = [](const std::vector<Source>& sources) { return fingerprint(assemble(sources).value()); };
  const std::string plain = of({{"p", with_limits(R"("mr_mem": 1024)")}});
  EXPECT_EQ(of({{"a", R"({"mode": "enforce"})"}, {"b", "// moved\n" + with_limits(R"("MR_MEM": "1K")")}}), plain);
  EXPECT_NE(of({{"p", with_limits(R"("mr_mem": 1025)")}}), plain);
  for (const char* setting : {R"({"mode": "observe"})", R"({"on_daemon_loss": "deny"})",
                              R"({"unsafe_backstops": true})", R"({"cgroup_hierarchy": "pids"})"})
    EXPECT_NE(of({{"p", with_limits(R"("mr_mem": 1024)")}, {"q", setting}}), plain) << setting;
  EXPECT_EQ(of({}), of({{"p", R"({"meter": "auto"})"}}));
  EXPECT_EQ(of({{"p", R"({"meter": "shim"})"}}), "a9ef18f68c9c80ba");
}

// On a cgroup with 8 CPUs, and a device with 1001 QPs and no other table.
class Resolve : public testing::Test {
 protected:
  Settings settings(const std::vector<std::string>& members, std::string_view device = "mlx5_0") {
    rules.clear();
    for (const std::string& each : members)
      rules.push_back(parse_file(with_rule(R"("cgroup": "/a", )" + each), "p").value().rules[0]);
    std::vector<const Rule*> in_order;
    for (const Rule& rule : rules) in_order.push_back(&rule);
    return resolve(
        in_order, device,
        {[] { return Count{8}; }, [](Resource key) { return key == qp ? std::optional<Count>(1001) : std::nullopt; }});
  }

  std::vector<Rule> rules;
};

TEST_F(Resolve, LaterRuleOverridesKeyByKey) {
  const Settings result = settings({R"("limits": {"qp": 1, "cq": 2, "mr": 3})", R"("limits": {"qp": 9, "mr": "max"})"});
  EXPECT_EQ(result.enforced[qp].value, 9);
  EXPECT_EQ(result.enforced[qp].rule, &rules[1]);
  EXPECT_EQ(result.enforced[cq].value, 2);
  EXPECT_EQ(result.enforced[mr].value, std::nullopt);
}

TEST_F(Resolve, ObservingRuleSwitchesNothingOffOrOn) {
  const Settings result =
      settings({R"("limits": {"qp": 1}, "terminate_after": 5)",
                R"("mode": "observe", "limits": {"qp": 9}, "backstop": {"hca_object": 1}, "terminate_after": 0)"});
  EXPECT_EQ(result.enforced[qp].value, 1);
  EXPECT_EQ(result.observed[qp].value, 9);
  EXPECT_EQ(result.backstop[hca_object].value, std::nullopt);
  EXPECT_EQ(result.terminate_after.value, 5);
}

TEST_F(Resolve, ZeroSwitchesTerminationOff) {
  EXPECT_EQ(settings({R"("terminate_after": 5)", R"("terminate_after": 0)"}).terminate_after.value, std::nullopt);
}

TEST_F(Resolve, RuleBindsOnlyItsDevices) {
  const std::vector<std::string> members{R"("limits": {"qp": 1})", R"("device": "mlx5_*", "limits": {"qp": 2})"};
  EXPECT_EQ(settings(members, "mlx5_1").enforced[qp].value, 2);
  EXPECT_EQ(settings(members, "rxe0").enforced[qp].value, 1);
}

TEST_F(Resolve, SharesRoundDownAndPerCpuSaturates) {
  const Settings result =
      settings({R"("limits": {"qp": "50%", "ah": "50%", "cq": {"per_cpu": 4}, "mr": {"per_cpu": 9e18}})"});
  EXPECT_EQ(result.enforced[qp].value, 500);
  EXPECT_EQ(result.enforced[ah].value, std::nullopt);
  EXPECT_EQ(result.enforced[cq].value, 32);
  EXPECT_EQ(result.enforced[mr].value, kMaxCount);
}

using Names = std::span<const std::string_view>;

bool naive_name(std::string_view glob, std::string_view name) {
  if (glob.empty()) return name.empty();
  if (glob[0] == '*') return naive_name(glob.substr(1), name) || (!name.empty() && naive_name(glob, name.substr(1)));
  return !name.empty() && glob[0] == name[0] && naive_name(glob.substr(1), name.substr(1));
}

bool naive_path(Names glob, Names path) {
  if (glob.empty()) return path.empty();
  if (glob[0] == "**") return naive_path(glob.subspan(1), path) || (!path.empty() && naive_path(glob, path.subspan(1)));
  return !path.empty() && naive_name(glob[0], path[0]) && naive_path(glob.subspan(1), path.subspan(1));
}

std::vector<std::size_t> rules_for(const Matcher& matcher, std::string_view path, bool made_by_root) {
  Matcher::State state = matcher.root();
  for (const std::string_view name : split(path, "/")) state = matcher.step(state, name, made_by_root);
  return matcher.rules(state);
}

TEST(Matcher, NameGlobAgreesWithANaiveOne) {
  EXPECT_TRUE(holds(3000, [] {
    const std::string glob = text_from({"a", "b", "*", "?"}, 6);
    const std::string name = text_from({"a", "b", "?"}, 6);
    RC_ASSERT(glob_matches(glob, name) == naive_name(glob, name));
  }));
}

TEST(Matcher, ManyPatternsAtOnceAgreeWithEachAlone) {
  EXPECT_TRUE(holds(1000, [] {
    const std::string path = text_from({"/a", "/b", "/ab", "/<pod>"}, 5);
    Matcher matcher;
    std::vector<std::size_t> expected;
    for (std::size_t rule = 0; rule < 10; ++rule) {
      const std::string glob = "/" + text_from({"/a", "/b", "/*", "/**", "/a*", "/*b", "/<pod>"}, 4);
      matcher.add(glob, rule);
      if (naive_path(split(glob, "/"), split(path, "/"))) expected.push_back(rule);
    }
    RC_ASSERT(rules_for(matcher, path, *rc::gen::arbitrary<bool>()) == expected);
  }));
}

void expect_preset(std::string_view preset, const std::vector<std::string>& jobs,
                   const std::vector<std::string>& others) {
  Matcher matcher;
  matcher.add(preset, 0);
  for (const std::string& job : jobs) {
    EXPECT_EQ(rules_for(matcher, job, true).size(), 1) << job;
    EXPECT_TRUE(rules_for(matcher, job, false).empty()) << job << ", made by a user";
    EXPECT_TRUE(rules_for(matcher, job + "/step_0", true).empty()) << "below " << job;
    EXPECT_TRUE(rules_for(matcher, job.substr(0, job.rfind('/')), true).empty()) << "above " << job;
  }
  for (const std::string& path : others) EXPECT_TRUE(rules_for(matcher, path, true).empty()) << path;
}

TEST(Presets, SlurmJob) {
  const std::string scope = "/system.slice/slurmstepd.scope/";
  expect_preset(
      "@slurm-job",
      {scope + "job_17", scope + "sEKNKTV3WPV500", "/system.slice/node01_slurmstepd.scope/job_17",
       "/hpc.slice/hpc-jobs.slice/slurmstepd.scope/job_17", "/slurm/uid_1000/job_17", "/slurm_node01/uid_0/job_1"},
      {scope + "system", scope + "job_", scope + "job_17x", scope + "sEKNKTV3WPV50", "/job_17", "/slurm/system",
       "/system.slice/slurmd.service/job_17", "/slurm/uid_x/job_17"});
}

TEST(Presets, PbsJob) {
  expect_preset(
      "@pbs-job", {"/pbs_jobs.service/jobid/17.server", "/pbspro.slice/pbspro.service/jobid/17[3].server"},
      {"/pbs_jobs.service/jobid/17.server.orphan", "/pbs_jobs.service/17.server", "/system.slice/pbs.service"});
}

TEST(Presets, Container) {
  const std::string id(64, 'a');
  const std::string pod =
      "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0f3a9c1e_7b2d_4e5f_8a6b_1c2d3e4f5a6b.slice";
  expect_preset("@container",
                {"/system.slice/docker-" + id + ".scope", "/docker/" + id, "/machine.slice/libpod-" + id + ".scope",
                 "/libpod_parent/libpod-" + id, pod, "/kubepods/pod0f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b",
                 "/kubepods/besteffort/pod0f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b"},
                {"/system.slice/docker.service", "/docker/buildkit", "/machine.slice/libpod-conmon-" + id + ".scope",
                 pod + "/cri-containerd-" + id + ".scope"});
}

TEST(Presets, ContainerBelowAnyParent) {
  const std::string id(64, 'a');
  const std::string pod = "pod0f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b";
  const std::string slice = "kubepods-burstable-pod0f3a9c1e_7b2d_4e5f_8a6b_1c2d3e4f5a6b.slice";
  expect_preset("@container",
                {"/pods/kubepods/burstable/" + pod, "/a/b/kubepods/" + pod,
                 "/pods.slice/pods-kubepods.slice/pods-kubepods-burstable.slice/pods-" + slice,
                 "/system.slice/containerd.service/" + slice + ":cri-containerd:" + id,
                 "/system.slice/web.service/libpod-payload-" + id, "/libpod_parent/" + id + "/libpod-" + id},
                {"/pods/kubepods/burstable/" + pod + "/" + id, "/pods/" + pod, "/system.slice/web.service/runtime",
                 "/system.slice/a.slice:cri-containerd:" + id});
}

TEST(Presets, PbsJobWithTheSitesOwnPrefix) {
  expect_preset("@pbs-job", {"/batch.service/jobid/17.server"}, {"/batch/jobid/17.server"});
}

TEST(Presets, LsfJob) {
  expect_preset("@lsf-job", {"/lsf/cluster1/job.17.4711.1766736000", "/lsf/cluster1/job.17[3].4711.1766736000"},
                {"/lsf/job.17.1.1", "/lsf/cluster1/job.", "/lsf/cluster1/job.x.1", "/lsf/cluster1/job.17[.1",
                 "/a/cluster1/job.17.1.1"});
  EXPECT_EQ(job_name("job.17.4711.1766736000").id, "17");
  EXPECT_EQ(job_name("job.17[3].4711.1766736000").id, "17[3]");
}

TEST(Presets, User) {
  expect_preset("@user", {"/user.slice/user-1000.slice"},
                {"/user.slice/user-x.slice", "/system.slice/user-1000.slice"});
}

TEST(Presets, JobAnswersToItsNumberOrSluidOnly) {
  EXPECT_TRUE(job_name("job_17").answers_to("17"));
  EXPECT_FALSE(job_name("job_17").answers_to("1"));
  EXPECT_FALSE(job_name("job_17").answers_to(""));
  EXPECT_TRUE(job_name("17.server").answers_to("17"));
  EXPECT_TRUE(job_name("sEKNKTV3WPV500").answers_to("seknktv3wpv500"));
}

TEST(Assignments, ErrorsNameTheKey) {
  EXPECT_EQ(error_of(parse_assignments({"qp"})), R"("qp" is not KEY=VALUE, such as qp=64)");
  EXPECT_EQ(error_of(parse_assignments({"qp=1", "QP=2"})), "qp is given twice");
  EXPECT_EQ(error_of(parse_assignments({"mw=1"})), R"(unknown resource "mw"; memory windows count as "fmr")");
  EXPECT_EQ(error_of(parse_assignments({"qp="})), R"(qp: "" is not a number)");
}

TEST(RunChain, KeepsRunsInOrderAndLeavesOutWhatItCannotRead) {
  const LimitSet limits = parse_assignments({"qp=4", "mr_mem=1G/cpu"}).value();
  const std::string chain = extend_run_chain("1f:", {"2e", limits}).value();
  EXPECT_EQ(chain, "1f:;2e:qp=4,mr_mem=1G/cpu");
  const auto runs = parse_run_chain("junk;../x:qp=1;:qp=1;3:qp=-1;00000000000000001:qp=1;" + chain);
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0].id, "1f");
  EXPECT_EQ(runs[0].limits, LimitSet{});
  EXPECT_EQ(runs[1].limits, limits);
}

TEST(RunChain, IsBoundedInDepthAndLength) {
  EXPECT_TRUE(extend_run_chain(repeated("1:;", kMaxRunDepth - 1), {"2", {}}));
  EXPECT_FALSE(extend_run_chain(repeated("1:;", kMaxRunDepth), {"2", {}}));
  EXPECT_FALSE(extend_run_chain(std::string(1021, 'x'), {"2", {}}));
  EXPECT_EQ(parse_run_chain(repeated("1:;", 100)).size(), kMaxRunDepth);
}

}  // namespace
}  // namespace rdmacg::policy
