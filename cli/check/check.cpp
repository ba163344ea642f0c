#include "cli/check/check.h"

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "cli/common/command_line.h"
#include "cli/common/output.h"
#include "policy/reader.h"
#include "policy/warnings.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

// Files that look like drop-ins, and are not read. Another ending, such as .json.off, is taken to be meant.
std::vector<std::string> misnamed_drop_ins(const std::string& policy_path) {
  const std::string folder = policy::drop_in_folder(policy_path);
  std::vector<std::string> warnings;
  for (const std::string& name : list_folder(folder)) {
    const std::string ending = lower_case(std::filesystem::path(name).extension().string());
    const std::array likely{"", ".conf", ".cfg", ".txt", ".yaml", ".yml", ".jsonc", ".json5"};
    if (name.starts_with('.') || name.starts_with("README") || std::ranges::count(likely, ending) == 0) continue;
    warnings.push_back(
        from_bytes(fmt::format("{}/{} is not read, because its name does not end in .json", folder, name)));
  }
  std::ranges::sort(warnings);
  return warnings;
}

}  // namespace

std::vector<std::string> policy_warnings(const std::string& path, const policy::Policy& policy) {
  std::vector<std::string> warnings = policy::warnings(policy);
  std::ranges::move(misnamed_drop_ins(path), std::back_inserter(warnings));
  return warnings;
}

std::vector<std::string> print_warnings(const std::string& path, const policy::Policy& policy) {
  std::vector<std::string> warnings = policy_warnings(path, policy);
  for (const std::string& warning : warnings) print_line(warning, stderr);
  return warnings;
}

std::string contents_of(const policy::Policy& policy) {
  std::vector<std::string> parts;
  if (!policy.rules().empty()) parts.push_back(counted(policy.rules().size(), "rule"));
  if (policy.has_reserve()) parts.emplace_back("a reserve");
  if (policy.has_guarantee()) parts.emplace_back("a guarantee");
  if (parts.size() < 2) return parts.empty() ? "0 rules" : parts.front();
  return join({parts.begin(), parts.end() - 1}, ", ") + " and " + parts.back();
}

int check(CommandLine& line) {
  std::optional<std::string> named;
  line.value("FILE", "", named, "Default: /etc/rdmacg/policy.json");
  line.parse({"rdmactl check", "rdmactl check ./policy.json"});
  const std::string path = named.value_or(policy::kDefaultPolicyPath);
  const auto loaded = policy::load(path, named ? policy::IfMissing::fail : policy::IfMissing::go_on);
  if (!loaded) {
    if (line.wants_json()) print_json(error_json(loaded.error()));
    print_line(loaded.error(), stderr);
    return kExitProblem;
  }
  const std::vector<std::string> warnings = print_warnings(path, *loaded);
  if (line.wants_json()) {
    print_json({{"ok", true}, {"policy", Json::parse(policy::to_file_text(loaded->merged()))}, {"warnings", warnings}});
  } else if (loaded->files.empty()) {
    print_line(fmt::format("There is no {}, so everything is counted and nothing is limited.", path));
  } else {
    for (const policy::File& file : loaded->files)
      print_line(fmt::format("{}: ok, {}", file.path, contents_of({{file}})));
  }
  return 0;
}

}  // namespace rdmacg::cli
