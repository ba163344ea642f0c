#include "policy/automaton.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/text.h"
#include "policy/presets.h"

namespace rdmacg::policy {
namespace {

// Before each name comes one of these.
constexpr unsigned char kMadeByRoot = '/';
constexpr unsigned char kMadeByUser = 0;

using Positions = std::vector<std::uint32_t>;

// The patterns as a graph in which a path can be at several positions at once.
class Graph {
 public:
  struct Edge {
    std::uint32_t bytes;  // an index into byte_sets
    std::uint32_t to;
  };
  struct Position {
    std::vector<Edge> edges;
    Positions also;  // where one is too, by being here
    std::vector<std::size_t> patterns;
  };

  void add(std::string_view pattern, std::size_t number) {
    // Rules for one pattern share its positions.
    const auto [known, is_new] = ends_.try_emplace(pattern);
    const auto preset = std::ranges::find(presets(), pattern, &Preset::name);
    if (is_new && preset == presets().end()) {
      known->second.push_back(add_glob(pattern, false));
    } else if (is_new) {
      for (const std::string_view glob : preset->globs) known->second.push_back(add_glob(glob, true));
    }
    for (const std::uint32_t end : known->second) positions[end].patterns.push_back(number);
  }

  [[nodiscard]] Positions closure(Positions found) const {
    for (std::size_t at = 0; at < found.size(); ++at) {
      for (const std::uint32_t other : positions[found[at]].also) found.push_back(other);
    }
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

  std::vector<Position> positions{1};
  std::vector<ByteSet> byte_sets;

 private:
  std::uint32_t new_position() {
    positions.emplace_back();
    return static_cast<std::uint32_t>(positions.size() - 1);
  }

  std::uint32_t connect(std::uint32_t from, const ByteSet& bytes, std::uint32_t to) {
    const auto [set, is_new] = set_numbers_.try_emplace(bytes, byte_sets.size());
    if (is_new) byte_sets.push_back(bytes);
    positions[from].edges.push_back({set->second, to});
    return to;
  }

  std::uint32_t join(std::uint32_t from, std::uint32_t to) {
    positions[from].also.push_back(to);
    return to;
  }

  std::uint32_t add_name(std::uint32_t at, const ByteSet& separators, const Spelling& spelling) {
    at = connect(at, separators, new_position());
    for (const Piece& piece : spelling) {
      const std::uint32_t next = new_position();
      at = connect(piece.repeats ? join(at, next) : at, piece.bytes, next);
    }
    return at;
  }

  // Presets match only cgroups that root made.
  std::uint32_t add_glob(std::string_view glob, bool is_preset) {
    const ByteSet separators = ByteSet().set(kMadeByRoot).set(kMadeByUser, !is_preset);
    std::uint32_t at = 0;
    for (const std::string_view name : split(glob, "/")) {
      const std::uint32_t end = new_position();
      if (name == "**") {
        const std::uint32_t inside = connect(at, separators, new_position());
        connect(inside, bytes_but("") | separators, inside);
        join(inside, join(at, end));
      } else if (is_preset && name.starts_with('<')) {
        for (const Spelling& spelling : spellings_of(name)) join(add_name(at, separators, spelling), end);
      } else {
        join(add_name(at, separators, glob_spelling(to_bytes(name))), end);
      }
      at = end;
    }
    return at;
  }

  std::map<std::string_view, Positions> ends_;
  std::unordered_map<ByteSet, std::uint32_t> set_numbers_;
};

// Returns the symbols in each set.
std::vector<std::vector<std::uint8_t>> assign_symbols(const std::vector<ByteSet>& sets, Automaton& automaton) {
  std::map<std::vector<bool>, std::uint8_t> symbols;
  std::vector<std::vector<std::uint8_t>> in_set(sets.size());
  for (std::size_t byte = 0; byte < automaton.symbol_of.size(); ++byte) {
    std::vector<bool> membership;
    membership.reserve(sets.size());
    for (const ByteSet& set : sets) membership.push_back(set[byte]);
    const auto [symbol, is_new] = symbols.try_emplace(membership, symbols.size());
    automaton.symbol_of[byte] = symbol->second;
    for (std::size_t set = 0; is_new && set < sets.size(); ++set) {
      if (membership[set]) in_set[set].push_back(symbol->second);
    }
  }
  automaton.symbols = symbols.size();
  return in_set;
}

// Numbers values in the order in which they are first seen.
template <typename T>
struct Numbering {
  std::uint16_t of(T value) {
    const auto [entry, is_new] = numbers.try_emplace(std::move(value), values.size());
    if (is_new) values.push_back(&entry->first);
    return entry->second;
  }

  std::map<T, std::uint16_t> numbers;
  std::vector<const T*> values;
};

}  // namespace

std::uint16_t Automaton::step(std::uint16_t state, std::string_view name, bool made_by_root) const {
  state = next[state * symbols + symbol_of[made_by_root ? kMadeByRoot : kMadeByUser]];
  for (const char byte : name) state = next[state * symbols + symbol_of[static_cast<unsigned char>(byte)]];
  return state;
}

// The subset construction: a state is the set of positions that a path has reached.
std::optional<Automaton> make_automaton(const std::vector<std::string_view>& patterns, AutomatonSize most) {
  // A state with many wildcards behind it is large, and time and memory go with the sum of their sizes.
  constexpr std::size_t kMostWork = 50'000'000;
  Graph graph;
  for (std::size_t number = 0; number < patterns.size(); ++number) graph.add(patterns[number], number);
  Automaton automaton;
  const auto symbols_in = assign_symbols(graph.byte_sets, automaton);
  Numbering<Positions> states;
  Numbering<std::vector<std::size_t>> outcomes;
  states.of({});
  states.of(graph.closure({0}));
  for (std::size_t state = 0, work = 0; state < states.values.size(); ++state) {
    const std::size_t known = states.values.size();
    if (known > most.states || known * automaton.symbols > most.transitions || work > kMostWork) return std::nullopt;
    std::vector<Positions> reached(automaton.symbols);
    std::vector<std::size_t> matched;
    for (const std::uint32_t at : *states.values[state]) {
      const Graph::Position& position = graph.positions[at];
      matched.insert(matched.end(), position.patterns.begin(), position.patterns.end());
      for (const auto& [bytes, to] : position.edges) {
        for (const std::uint8_t symbol : symbols_in[bytes]) reached[symbol].push_back(to);
        work += symbols_in[bytes].size();
      }
    }
    std::ranges::sort(matched);
    matched.erase(std::unique(matched.begin(), matched.end()), matched.end());
    automaton.outcome_of.push_back(outcomes.of(std::move(matched)));
    // Most bytes lead where their neighbour does.
    for (std::size_t symbol = 0; symbol < reached.size(); ++symbol) {
      const bool is_same = symbol != 0 && reached[symbol] == reached[symbol - 1];
      automaton.next.push_back(is_same ? automaton.next.back() : states.of(graph.closure(reached[symbol])));
    }
  }
  for (const auto* outcome : outcomes.values) automaton.outcomes.push_back(*outcome);
  return automaton;
}

}  // namespace rdmacg::policy
