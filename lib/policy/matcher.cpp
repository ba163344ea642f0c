#include "policy/matcher.h"

#include <algorithm>

#include "base/text.h"
#include "policy/presets.h"

namespace rdmacg::policy {
namespace {

template <typename T>
std::vector<T> sorted_set(std::vector<T> values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

}  // namespace

void Matcher::add(std::string_view pattern, std::size_t rule) {
  const auto preset = std::ranges::find(presets(), pattern, &Preset::name);
  if (preset == presets().end()) return add_glob(kGlobRoot, pattern, rule);
  for (const std::string_view glob : preset->globs) add_glob(kPresetRoot, glob, rule);
}

void Matcher::add_glob(std::uint32_t node, std::string_view glob, std::size_t rule) {
  const bool preset = nodes_[node].preset;
  for (const std::string_view name : split(glob, "/")) {
    const bool repeats = name == "**";
    if (repeats && nodes_[node].repeats) continue;
    const bool wild = contains(name, "*") || (preset && name.starts_with('<'));
    Node& from = nodes_[node];
    std::uint32_t& next = repeats ? from.any_depth : (wild ? from.wild : from.literal)[std::string(name)];
    const bool is_new = next == 0;
    if (is_new) next = static_cast<std::uint32_t>(nodes_.size());
    node = next;
    if (is_new) nodes_.push_back({{}, {}, 0, repeats, preset, {}});
  }
  nodes_[node].rules.push_back(rule);
}

// `**` may stand for no names at all.
void Matcher::enter(State& state, std::uint32_t node) const {
  const Node& entered = nodes_[node];
  const bool leads_nowhere = entered.literal.empty() && entered.wild.empty() && entered.rules.empty();
  if (!leads_nowhere) state.push_back(node);
  if (entered.any_depth != 0) enter(state, entered.any_depth);
}

Matcher::State Matcher::root() const {
  State state;
  enter(state, kGlobRoot);
  enter(state, kPresetRoot);
  return state;
}

Matcher::State Matcher::step(const State& parent, std::string_view name, bool made_by_root) const {
  State state;
  for (const std::uint32_t index : parent) {
    const Node& node = nodes_[index];
    if (node.preset && !made_by_root) continue;
    if (node.repeats) enter(state, index);
    if (const auto edge = node.literal.find(name); edge != node.literal.end()) enter(state, edge->second);
    for (const auto& [glob, next] : node.wild) {
      if (node.preset && glob.starts_with('<') ? placeholder_matches(glob, name) : glob_matches(glob, name))
        enter(state, next);
    }
  }
  return sorted_set(std::move(state));
}

std::vector<std::size_t> Matcher::rules(const State& state) const {
  std::vector<std::size_t> found;
  for (const std::uint32_t node : state)
    found.insert(found.end(), nodes_[node].rules.begin(), nodes_[node].rules.end());
  return sorted_set(std::move(found));
}

}  // namespace rdmacg::policy
