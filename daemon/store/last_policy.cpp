#include "daemon/store/last_policy.h"

#include <unistd.h>

#include <filesystem>

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"

namespace rdmacg::store {
namespace {

constexpr int kCopyFormat = 1;

std::string path_in(const std::string& state_dir) { return state_dir + "/last-policy.json"; }

}  // namespace

Result<> save_last_policy(const std::string& state_dir, const std::string& policy_path,
                          const std::vector<policy::Source>& sources) {
  Json files = Json::array();
  for (const policy::Source& source : sources) {
    files.push_back({{"path", from_bytes(source.path)}, {"text", from_bytes(source.text)}});
  }
  const std::string text = to_text({{"format", kCopyFormat}, {"policy", from_bytes(policy_path)}, {"files", files}});
  if (read_file(path_in(state_dir)) == text) return {};
  std::error_code ignored;
  std::filesystem::create_directories(state_dir, ignored);
  auto written = replace_file(path_in(state_dir), text, 0600);
  // An older copy could bring back limits that have since been lifted.
  if (!written) unlink(path_in(state_dir).c_str());
  return written;
}

std::optional<std::vector<policy::Source>> read_last_policy(const std::string& state_dir,
                                                            const std::string& policy_path) {
  try {
    const Json copy = Json::parse(read_value(path_in(state_dir)));
    if (copy.at("format") != kCopyFormat || copy.at("policy") != from_bytes(policy_path)) return std::nullopt;
    std::vector<policy::Source> sources;
    for (const Json& file : copy.at("files")) {
      sources.push_back({to_bytes(text_field(file, "path")), to_bytes(text_field(file, "text"))});
    }
    return sources;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace rdmacg::store
