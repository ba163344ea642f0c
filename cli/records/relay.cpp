#include "cli/records/relay.h"

#include "base/files.h"
#include "cli/common/login.h"
#include "cli/common/output.h"
#include "cli/records/clush.h"

namespace rdmacg::cli {
namespace {

// A login may print a banner, and a connection may break.
constexpr std::string_view kBegins = "rdmactl-begins";
constexpr std::string_view kEnds = "rdmactl-ends ";

struct NodeAnswer {
  std::optional<int> status;  // empty unless it is whole
  std::vector<std::string> lines;

  bool operator<(const NodeAnswer& other) const {
    return std::tie(status, lines) < std::tie(other.status, other.lines);
  }
};

using NodeNames = std::vector<std::string>;

std::string relayed_command(const CommandLine& line, const std::vector<std::string>& more_words) {
  std::vector<std::string> words = more_words;
  std::ranges::transform(line.words_without({"--nodes", "--timeout"}), std::back_inserter(words), shell_word);
  // The login shell may be a csh.
  return "sh -c " + shell_word(fmt::format("echo {}; {}={} {} {} {}; echo {}$?", kBegins, kLoginVariable,
                                           shell_word(login_user() + "@" + host_name()), line.name(), join(words, " "),
                                           line.wants_json() ? "" : "2>&1", kEnds));
}

// Without what differs between any two nodes.
void strip_json(NodeAnswer& answer) {
  Json json = Json::parse(join(answer.lines, "\n"), nullptr, false);
  if (!json.is_object()) json = error_json("its answer is not JSON");
  for (const char* key : {"host", "time"}) json.erase(key);
  answer.lines = {to_text(json)};
}

struct Relay {
  std::vector<std::pair<NodeAnswer, NodeNames>> answers;  // the most common first
  NodeNames done;
  NodeNames failed;
  NodeNames unsure;  // they began, and did not finish
  NodeNames unreached;
  Coverage coverage;
};

Relay ask_all(const Sources& sources, const std::string& command, bool is_json) {
  const NodeNames nodes = expand_nodes(sources.nodes.value_or(""));
  std::map<std::string, NodeAnswer, std::less<>> begun;
  const auto on_line = [&](std::string_view node, std::string_view text) {
    if (text == kBegins) return void(begun[std::string(node)]);
    const auto answer = begun.find(node);
    if (answer == begun.end() || answer->second.status) return;
    if (text.starts_with(kEnds)) answer->second.status = parse_number<int>(text.substr(kEnds.size()));
    if (!answer->second.status) answer->second.lines.emplace_back(text);
  };
  const NodeErrors errors = run_on_nodes(sources.nodes.value_or(""), sources.timeout_seconds, {}, command, on_line);
  Relay result;
  std::map<NodeAnswer, NodeNames> alike;
  for (const std::string& node : nodes) {
    const auto answer = begun.find(node);
    if (answer != begun.end() && answer->second.status) {
      if (is_json) strip_json(answer->second);
      alike[answer->second].push_back(node);
      (answer->second.status == 0 ? result.done : result.failed).push_back(node);
      result.coverage.hosts.insert(node);
      continue;
    }
    (answer == begun.end() ? result.unreached : result.unsure).push_back(node);
    result.coverage.gaps.push_back(
        {node, errors.problem_of(node, sources.timeout_seconds).value_or("it gave no answer")});
  }
  result.answers.assign(alike.begin(), alike.end());
  std::ranges::stable_sort(result.answers, std::greater(), [](const auto& each) { return each.second.size(); });
  return result;
}

}  // namespace

int relay(const CommandLine& line, const Sources& sources, Relayed kind, const std::vector<std::string>& more_words) {
  const Relay result = ask_all(sources, relayed_command(line, more_words), line.wants_json());
  if (line.wants_json()) {
    Json answers = Json::array();
    for (const auto& [answer, nodes] : result.answers)
      answers.push_back(
          {{"nodes", nodes}, {"status", or_null(answer.status)}, {"answer", Json::parse(answer.lines.front())}});
    print_json(result.coverage.added_to(
        {{"answers", answers}, {"done", result.done}, {"failed", result.failed}, {"unsure", result.unsure}}));
  } else {
    for (const auto& [answer, nodes] : result.answers) {
      print_line(fmt::format("== {} ({})", fold_nodes(nodes), counted(nodes.size(), "node")));
      for (const std::string& text : answer.lines) print_line(text);
    }
    for (const auto& [verdict, nodes] : {std::pair{"Done on", &result.done},
                                         {"Failed on", &result.failed},
                                         {"Begun, but not seen to end, on", &result.unsure},
                                         {"Not reached:", &result.unreached}}) {
      if (kind == Relayed::change && !nodes->empty()) print_line(fmt::format("{} {}", verdict, fold_nodes(*nodes)));
    }
  }
  return result.coverage.report_gaps() != 0 || !result.failed.empty() ? kExitProblem : 0;
}

}  // namespace rdmacg::cli
