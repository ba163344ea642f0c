// The rules' patterns as a state machine over the bytes of a cgroup's path. It matches as Matcher does. The kernel
// meter runs it to give a new cgroup its limits when no daemon is there.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace rdmacg::policy {

struct Automaton {
  static constexpr std::uint16_t kRoot = 1;  // in state 0, nothing here or below can match

  std::size_t symbols = 0;  // bytes that no pattern tells apart share one
  std::array<std::uint8_t, 256> symbol_of{};
  std::vector<std::uint16_t> next;  // by state, then by symbol
  std::vector<std::uint16_t> outcome_of;
  std::vector<std::vector<std::size_t>> outcomes;  // the patterns that match, in order; outcome 0 has none

  // From a cgroup to its child. The name is in bytes.
  [[nodiscard]] std::uint16_t step(std::uint16_t state, std::string_view name, bool made_by_root) const;
};

struct AutomatonSize {
  std::size_t states;
  std::size_t transitions;
};

// Empty if it would be larger than `most`. Patterns with many wildcards can multiply the states.
std::optional<Automaton> make_automaton(const std::vector<std::string_view>& patterns, AutomatonSize most);

}  // namespace rdmacg::policy
