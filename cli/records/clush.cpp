#include "cli/records/clush.h"

#include <fmt/format.h>

#include "base/text.h"
#include "cli/common/child.h"
#include "cli/common/error.h"

namespace rdmacg::cli {
namespace {

int run_clustershell(const std::vector<std::string>& words, const OnLine& on_output, const OnLine& on_error) {
  try {
    return run_child(words, on_output, on_error);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; -w needs ClusterShell (the package clustershell)", error.what()));
  }
}

std::pair<std::string_view, std::string_view> split_speaker(std::string_view line) {
  const std::size_t colon = line.find(": ");
  if (colon == std::string_view::npos) return {"", line};
  return {line.substr(0, colon), line.substr(colon + 2)};
}

}  // namespace

std::vector<std::string> expand_nodes(const std::string& node_set) {
  std::vector<std::string> nodes;
  std::string complaint = "the set is empty";
  const int status = run_clustershell(
      {"nodeset", "--expand", "--separator=\\n", "--", node_set},
      [&](std::string_view line) {
        if (!line.empty()) nodes.emplace_back(line);
      },
      [&](std::string_view line) { complaint = line; });
  if (status != 0 || nodes.empty()) throw Error("no node was asked: " + complaint);
  return nodes;
}

std::string fold_nodes(const std::vector<std::string>& nodes) {
  std::string folded = join(nodes, ",");
  if (nodes.size() == 1) return folded;
  std::vector<std::string> words{"nodeset", "--fold", "--"};
  words.insert(words.end(), nodes.begin(), nodes.end());
  run_clustershell(
      words, [&](std::string_view line) { folded = line; }, [](std::string_view /*line*/) {});
  return folded;
}

std::optional<std::string> NodeErrors::problem_of(const std::string& node, unsigned timeout_seconds,
                                                  bool has_begun) const {
  if (late.contains(node)) return fmt::format("no {}answer in {} s", has_begun ? "whole " : "", timeout_seconds);
  return last_lines.contains(node) ? std::optional(from_bytes(last_lines.at(node))) : std::nullopt;
}

// clush puts "NODE: " before each line of a node, and "clush: NODES: " before what it says of some itself.
NodeErrors run_on_nodes(const std::string& node_set, unsigned timeout_seconds, const std::set<std::string>& unwanted,
                        const std::string& command,
                        const std::function<void(std::string_view node, std::string_view line)>& on_line) {
  NodeErrors errors;
  std::vector<std::string> late;
  std::string complaint;
  bool has_output = false;
  const auto on_output = [&](std::string_view line) {
    const auto [node, text] = split_speaker(line);
    has_output = true;
    if (!node.empty()) on_line(node, text);
  };
  const auto on_error = [&](std::string_view line) {
    const auto [speaker, text] = split_speaker(trimmed(line));
    const auto [nodes, verdict] = split_speaker(text);
    complaint = line;
    if (speaker != "clush") {
      errors.last_lines[std::string(speaker)] = text;
    } else if (verdict == "command timeout") {
      late.emplace_back(nodes);
    } else {
      errors.last_lines.emplace(nodes, verdict);
    }
  };
  const std::string seconds = std::to_string(timeout_seconds);
  // With a site's maxrc, clush's own status would be that of the worst node.
  std::vector<std::string> words{"clush", "--nostdin", "--color=never", "-O", "maxrc=no"};
  words.insert(words.end(), {"-t", seconds, "-u", seconds, "-w", node_set});
  for (const std::string& node : unwanted) words.insert(words.end(), {"-x", node});
  words.push_back(command);
  if (run_clustershell(words, on_output, on_error) != 0 && !has_output) throw Error("no node was asked: " + complaint);
  if (late.empty()) return errors;
  std::ranges::move(expand_nodes(join(late, ",")), std::inserter(errors.late, errors.late.end()));
  return errors;
}

}  // namespace rdmacg::cli
