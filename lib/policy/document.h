// JSON that remembers where each value stood, so that an error can name its line and column.
#pragma once

#include <string_view>
#include <vector>

#include "base/result.h"

namespace rdmacg::policy {

inline constexpr std::size_t kMaxFileBytes = 4 << 20;
inline constexpr std::size_t kMaxDepth = 32;

struct JsonValue {
  enum class Type { null, boolean, number, string, array, object };

  Type type = Type::null;
  std::size_t offset = 0;
  std::string text;  // a number as it was written
  std::string key;   // of an object's member
  std::size_t key_offset = 0;
  std::vector<JsonValue> children;
};

struct Problem {
  std::size_t offset;
  std::string cause;
};

struct Position {
  std::size_t line;
  std::size_t column;  // in characters
};

// Takes a byte-order mark, trailing commas, and #, // and /* */ comments. Members keep their order and their
// duplicates. A text with no value in it reads as an empty object.
tl::expected<JsonValue, Problem> parse_document(std::string_view text);

class LineIndex {
 public:
  explicit LineIndex(std::string_view text);
  [[nodiscard]] std::size_t line_of(std::size_t offset) const;
  [[nodiscard]] Position position_of(std::size_t offset) const;

 private:
  std::string_view text_;
  std::vector<std::size_t> starts_;
};

}  // namespace rdmacg::policy
