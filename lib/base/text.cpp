#include "base/text.h"

#include <fmt/ranges.h>
#include <utf8.h>

#include <algorithm>
#include <numeric>

namespace rdmacg {
namespace {

constexpr std::string_view kMarker = "\xef\xbf\xbd";

bool steers_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

template <typename Plain>
std::string escape(std::string_view text, std::string_view prefix, const Plain& is_plain) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    const bool plain = character.size != 0 && is_plain(character.code);
    if (plain) {
      result += text.substr(0, character.size);
    } else {
      result += fmt::format("{}{:02x}", prefix, static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(plain ? character.size : 1);
  }
  return result;
}

// Counts a swap of neighbours as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

// "max_qp", "numQps" and "qp_limit" all mean "qp". Two or three letters also turn up by chance, as "ah" does in
// "hcaHandles", so those count only at the end of a word.
bool is_part_of(const std::string& name, std::string_view text) {
  if (name.size() > 3) return contains(letters_and_digits(text), name);
  const std::string lowered = lower_case(text);
  return std::ranges::any_of(split(lowered, "_-. "),
                             [&](std::string_view word) { return word.ends_with(name) || word.ends_with(name + "s"); });
}

}  // namespace

Character first_character(std::string_view text) {
  if (static_cast<unsigned char>(text.front()) < 0x80) return {static_cast<char32_t>(text.front()), 1};
  const std::string_view longest = text.substr(0, 4);
  if (utf8::find_invalid(longest.begin(), longest.end()) == longest.begin()) return {};
  const char* next = text.data();
  const char32_t code = utf8::unchecked::next(next);
  return {code, static_cast<std::size_t>(next - text.data())};
}

std::string from_bytes(std::string_view bytes) {
  return escape(bytes, kMarker, [](char32_t code) { return code != 0xfffd; });
}

std::string to_bytes(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const bool marked = text.starts_with(kMarker) && text.size() >= kMarker.size() + 2;
    const auto byte = marked ? parse_number<unsigned char>(text.substr(kMarker.size(), 2), 16) : std::nullopt;
    const bool escaped = byte && *byte >= 0x80;
    bytes += escaped ? static_cast<char>(*byte) : text.front();
    text.remove_prefix(escaped ? kMarker.size() + 2 : 1);
  }
  return bytes;
}

std::string printable(std::string_view text) {
  return escape(to_bytes(text), "\\x", [](char32_t code) { return !steers_terminal(code); });
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  return fmt::format("{}", fmt::join(pieces, separator));
}

bool contains(std::string_view text, std::string_view piece) { return text.find(piece) != std::string_view::npos; }

bool glob_matches(std::string_view glob, std::string_view name) {
  const std::size_t first = glob.find('*');
  if (first == std::string_view::npos) return glob == name;
  const std::string_view tail = glob.substr(glob.rfind('*') + 1);
  if (name.size() < first + tail.size() || !name.starts_with(glob.substr(0, first)) || !name.ends_with(tail)) {
    return false;
  }
  name = name.substr(first, name.size() - first - tail.size());
  for (const std::string_view piece : split(glob.substr(first, glob.size() - first - tail.size()), "*")) {
    const std::size_t at = name.find(piece);
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + piece.size());
  }
  return true;
}

std::string letters_and_digits(std::string_view text) {
  std::string result = lower_case(text);
  std::erase_if(result, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return result;
}

std::string did_you_mean(std::string_view word) { return fmt::format("; did you mean \"{}\"?", word); }

const std::string* closest_word(std::string_view word, const std::vector<std::string>& known) {
  word = word.substr(0, 64);
  const std::string typed = letters_and_digits(word);
  const std::string stem = typed.substr(0, typed.size() - (typed.ends_with('s') ? 1 : 0));
  const std::string* best = nullptr;
  std::pair<std::size_t, std::size_t> best_distance;
  for (const std::string& each : known) {
    const std::string candidate = letters_and_digits(each);
    const std::size_t edits = edit_distance(typed, candidate);
    const bool part = is_part_of(candidate, word) || (stem.size() > 2 && contains(candidate, stem));
    // One wrong letter of two is no likeness.
    const bool typo =
        edits <= std::max<std::size_t>(1, candidate.size() / 3) && 2 * edits < std::max(typed.size(), candidate.size());
    if (!part && !typo) continue;
    const std::pair distance(part ? std::min<std::size_t>(edits, 1) : edits, edits);
    if (best != nullptr && best_distance <= distance) continue;
    best = &each;
    best_distance = distance;
  }
  return best;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  const std::string* best = closest_word(word, known);
  return best != nullptr ? did_you_mean(*best) : "; expected one of: " + join(known, ", ");
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::string_view kUnits = "KMGTPE";
  if (bytes < 1024) return std::to_string(bytes);
  std::size_t unit = 0;
  while (bytes >> (10 * (unit + 1)) >= 1024) ++unit;
  const std::uint64_t size = std::uint64_t{1} << (10 * (unit + 1));
  if (bytes % size == 0) return fmt::format("{}{}", bytes / size, kUnits[unit]);
  return fmt::format("{:.1f}{}", static_cast<double>(bytes) / static_cast<double>(size), kUnits[unit]);
}

}  // namespace rdmacg
