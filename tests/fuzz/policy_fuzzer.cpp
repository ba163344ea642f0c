// A policy file is refused with a position, or survives being written and read again. The same
// bytes also serve as a run chain, which any job can write.
#include <algorithm>

#include "base/text.h"
#include "policy/matcher.h"
#include "policy/reader.h"
#include "policy/run_chain.h"
#include "policy/writer.h"
#include "require.h"

namespace rdmacg::fuzz {
namespace {

void check_error(std::string_view error) {
  const auto parts = split(error, ":");
  require(parts.size() > 3 && parts[0] == "p" && parse_number<int>(parts[1]) > 0 && parse_number<int>(parts[2]) > 0,
          error);
}

// Read as a path, a glob is one of those that it matches.
void check_matcher(const std::vector<policy::Rule>& rules) {
  policy::Matcher matcher;
  for (std::size_t i = 0; i < rules.size(); ++i) matcher.add(rules[i].cgroup, i);
  for (std::size_t i = 0; i < rules.size(); ++i) {
    policy::Matcher::State state = matcher.root();
    for (const std::string_view name : split(rules[i].cgroup, "/")) state = matcher.step(state, name, true);
    require(rules[i].cgroup.starts_with('@') || std::ranges::count(matcher.rules(state), i) == 1, rules[i].cgroup);
  }
}

void check_file(std::string_view text) {
  const auto file = policy::parse_file(text, "p");
  if (!file) return check_error(file.error());
  const std::string written = policy::to_file_text(*file);
  const auto again = policy::parse_file(written, "p");
  require(again && policy::to_file_text(*again) == written, written);
  check_matcher(file->rules);

  std::vector<const policy::Rule*> rules;
  for (std::size_t i = 0; i < file->rules.size(); ++i) {
    require(again->rules[i].limits == file->rules[i].limits, written);
    rules.push_back(&file->rules[i]);
  }
  const policy::Sizes sizes{[] { return Count{4096}; }, [](Resource) { return std::optional<Count>(1 << 30); }};
  const policy::Settings settings = policy::resolve(rules, "mlx5_0", sizes);
  for (const policy::Setting& setting : settings.enforced.values) require(setting.value <= kMaxCount, written);
}

void check_chain(std::string_view text) {
  for (const policy::Run& run : policy::parse_run_chain(text)) {
    const auto again = policy::parse_run_chain(policy::extend_run_chain("", run).value());
    require(again.size() == 1 && again[0].id == run.id && again[0].limits == run.limits, text);
  }
}

}  // namespace
}  // namespace rdmacg::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rdmacg;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  fuzz::check_file(text);
  fuzz::check_chain(text);
  fuzz::require(to_bytes(from_bytes(text)) == text, "bytes survive the trip through text");
  return 0;
}
