// Matches every rule's pattern against the cgroup tree at once, one name at a time. Patterns share
// a trie, so a cgroup costs no more for there being a thousand rules about other cgroups.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rdmacg::policy {

class Matcher {
 public:
  // The nodes of the trie that a cgroup's path reaches. Empty if neither it nor anything below it can match.
  using State = std::vector<std::uint32_t>;

  // `pattern` is a path, a glob or the name of a preset.
  void add(std::string_view pattern, std::size_t rule);

  [[nodiscard]] State root() const;

  // Presets match only cgroups that root made, because any user can call a cgroup of their own "job_1".
  [[nodiscard]] State step(const State& parent, std::string_view name, bool made_by_root) const;

  // The rules that match the cgroup itself, in the order of their numbers.
  [[nodiscard]] std::vector<std::size_t> rules(const State& state) const;

 private:
  using Edges = std::map<std::string, std::uint32_t, std::less<>>;

  struct Node {
    Edges literal;
    Edges wild;
    std::uint32_t any_depth = 0;  // the node behind a `**`, if not zero
    bool repeats = false;         // this node stands for a `**`
    bool preset = false;
    std::vector<std::size_t> rules;
  };

  static constexpr std::uint32_t kGlobRoot = 0;
  static constexpr std::uint32_t kPresetRoot = 1;

  void add_glob(std::uint32_t node, std::string_view glob, std::size_t rule);
  void enter(State& state, std::uint32_t node) const;

  std::deque<Node> nodes_{Node{}, Node{{}, {}, 0, false, true, {}}};
};

}  // namespace rdmacg::policy
