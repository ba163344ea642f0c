#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rdmacg {

struct Character {
  char32_t code = 0;
  std::size_t size = 0;  // zero if the first byte starts no valid character
};

// Of UTF-8 that is not empty.
Character first_character(std::string_view text);

// Names from the kernel are bytes, and everything past the host layer is UTF-8. A byte that is not
// becomes U+FFFD and two hex digits, which to_bytes undoes, so different names stay different.
std::string from_bytes(std::string_view bytes);
std::string to_bytes(std::string_view text);
// As from_bytes, of a C array that may lack its last NUL.
std::string from_array(const auto& bytes) { return from_bytes({&bytes[0], strnlen(&bytes[0], sizeof bytes)}); }

// For a terminal or a log: control characters, direction overrides and stray bytes are spelt out.
std::string printable(std::string_view text);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);

// Leaves out empty pieces.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
bool contains(std::string_view text, std::string_view piece);

// `*` stands for any run of characters. Nothing else is special: systemd's names hold backslashes.
bool glob_matches(std::string_view glob, std::string_view name);

// In lower case: "hca_handle" and "hcaHandle" come to the same.
std::string letters_and_digits(std::string_view text);

// `; did you mean "WORD"?`
std::string did_you_mean(std::string_view word);

// Null if none is close.
const std::string* closest_word(std::string_view word, const std::vector<std::string>& known);

// did_you_mean if a known word is close, else the list of known words.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

// "1 job", "2 jobs".
std::string counted(std::uint64_t count, std::string_view noun);

// 1536 is "1.5K".
std::string format_bytes(std::uint64_t bytes);

template <typename T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace rdmacg
