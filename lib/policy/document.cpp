#include "policy/document.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"

namespace rdmacg::policy {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kSpace = " \t\r\n";

// Past the string that starts at `at`, or to the end of its line if it is left open.
std::size_t end_of_string(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return std::min(at + 1, text.size());
}

// Overwrites comments and trailing commas with spaces, so that everything else keeps its offset.
tl::expected<std::string, Problem> to_plain_json(std::string_view text) {
  std::string plain(text);
  char previous = '[';
  std::size_t comma = std::string_view::npos;  // if one was the last token, and a value came before it
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    const std::string_view rest = text.substr(at);
    end = at + 1;
    if (rest.starts_with("/*")) {
      const std::size_t size = rest.find("*/", 2);
      if (size == std::string_view::npos) return tl::make_unexpected(Problem{at, "this comment has no closing */"});
      end = at + size + 2;
      plain.replace(at, end - at, end - at, ' ');
    } else if (rest.starts_with('#') || rest.starts_with("//")) {
      end = std::min(text.find_first_of("\r\n", at), text.size());
      plain.replace(at, end - at, end - at, ' ');
    } else if (const char c = rest.front(); kSpace.find(c) == std::string_view::npos) {
      if (c == '"') end = end_of_string(text, at);
      if ((c == '}' || c == ']') && comma != std::string_view::npos) plain[comma] = ' ';
      comma = c == ',' && !contains("[{,:", {&previous, 1}) ? at : std::string_view::npos;
      previous = c;
    }
  }
  return plain;
}

// The parser reports no positions, so watch how far it has read.
struct WatchedIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char* at;
  std::size_t* consumed;

  reference operator*() const { return *at; }
  WatchedIterator& operator++() {
    ++at;
    ++*consumed;
    return *this;
  }
  bool operator==(const WatchedIterator& other) const { return at == other.at; }
};

class Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(std::string_view text) : text_(text), token_end_(text.starts_with(kByteOrderMark) ? 3 : 0) {}

  tl::expected<JsonValue, Problem> build() {
    const WatchedIterator begin{text_.data(), &consumed_};
    const WatchedIterator end{text_.data() + text_.size(), &consumed_};
    if (skip(token_end_) == text_.size()) return JsonValue{.type = JsonValue::Type::object};
    if (!Json::sax_parse(begin, end, this)) return tl::make_unexpected(problem_);
    return std::move(root_);
  }

  bool null() override { return add(JsonValue::Type::null, "null"); }
  bool boolean(bool value) override { return add(JsonValue::Type::boolean, value ? "true" : "false"); }
  bool number_integer(number_integer_t /*value*/) override { return add_number(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return add_number(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return add_number(); }
  bool string(string_t& value) override { return add(JsonValue::Type::string, std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(JsonValue::Type::object); }
  bool start_array(std::size_t /*size*/) override { return open(JsonValue::Type::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& value) override {
    key_ = std::move(value);
    key_offset_ = next_token();
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::size_t start = token_start(token_end_);
    // A comma or colon that is itself out of place has been read, and nothing after it.
    const std::size_t at = consumed_ <= start && start != skip(token_end_) && contains(error.what(), "unexpected '")
                               ? skip(token_end_)
                               : start;
    problem_ = {at, explain(text_.substr(at), error)};
    return false;
  }

 private:
  static std::string explain(std::string_view rest, const Json::exception& error) {
    if (rest.empty()) return "the file ends early; a closing } or ] is missing";

    if (rest.starts_with('\'') || rest.starts_with("\u201c") || rest.starts_with("\u201d") ||
        rest.starts_with("\u2018")) {
      return "JSON needs straight double quotes (\")";
    }
    if (rest.starts_with("\u00a0")) return "this is a no-break space; use an ordinary one";
    // The library's text is "[id] parse error at line 1, column 2: syntax error while parsing X - CAUSE; last read:
    // ...".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (contains(cause, "number overflow")) return "this number is too large; write \"max\" for no limit";
    if (contains(cause, "UTF-8")) return "this text is not UTF-8; save the file as UTF-8";
    if (contains(cause, "invalid literal"))
      return "unexpected text; keys, words and sizes such as \"64G\" go in double quotes";
    if (const std::size_t dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
    const bool lacks_comma = cause.ends_with("expected '}'") || cause.ends_with("expected ']'");
    return fmt::format("{}{}", cause.substr(0, 200), lacks_comma ? " or a comma" : "");
  }

  [[nodiscard]] std::size_t skip(std::size_t at) const {
    return std::min(text_.find_first_not_of(kSpace, at), text_.size());
  }

  // Past white space and one comma or colon, of which the parser tells nothing.
  [[nodiscard]] std::size_t token_start(std::size_t at) const {
    at = skip(at);
    return at < text_.size() && (text_[at] == ',' || text_[at] == ':') ? skip(at + 1) : at;
  }

  // Where the token that was just read began.
  std::size_t next_token() { return token_start(std::exchange(token_end_, consumed_)); }

  JsonValue& append(JsonValue::Type type) {
    JsonValue& node = open_.empty() ? root_ : open_.back()->children.emplace_back();
    node.type = type;
    node.offset = next_token();
    node.key = std::exchange(key_, {});
    node.key_offset = key_offset_;
    return node;
  }

  bool add(JsonValue::Type type, std::string text) {
    append(type).text = std::move(text);
    return true;
  }

  // The parser has read one character past a number.
  bool add_number() {
    JsonValue& node = append(JsonValue::Type::number);
    token_end_ = std::min(text_.find_first_not_of("0123456789+-.eE", node.offset), token_end_);
    node.text = text_.substr(node.offset, token_end_ - node.offset);
    return true;
  }

  bool open(JsonValue::Type type) {
    open_.push_back(&append(type));
    if (open_.size() > kMaxDepth)
      problem_ = {open_.back()->offset, fmt::format("nested more than {} levels deep", kMaxDepth)};
    return open_.size() <= kMaxDepth;
  }

  bool close() {
    next_token();
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::size_t consumed_ = 0;
  std::size_t token_end_;
  JsonValue root_;
  std::vector<JsonValue*> open_;
  std::string key_;
  std::size_t key_offset_ = 0;
  Problem problem_{};
};

}  // namespace

tl::expected<JsonValue, Problem> parse_document(std::string_view text) {
  if (text.size() > kMaxFileBytes) return tl::make_unexpected(Problem{0, "the file is larger than 4 MiB"});
  // The parser would take a NUL for the end of the file.
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos) {
    return tl::make_unexpected(Problem{
        nul < 4 ? 0 : nul, nul < 4 ? "this looks like UTF-16; save the file as UTF-8" : "a NUL byte is not text"});
  }
  return to_plain_json(text).and_then([](const std::string& plain) { return Builder(plain).build(); });
}

LineIndex::LineIndex(std::string_view text) : text_(text), starts_{0} {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && text.substr(i + 1, 1) != "\n")) starts_.push_back(i + 1);
  }
}

std::size_t LineIndex::line_of(std::size_t offset) const {
  return static_cast<std::size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin());
}

Position LineIndex::position_of(std::size_t offset) const {
  const std::size_t line = line_of(offset);
  std::string_view before = text_.substr(starts_[line - 1], offset - starts_[line - 1]);
  if (before.starts_with(kByteOrderMark)) before.remove_prefix(kByteOrderMark.size());
  return {line, 1 + static_cast<std::size_t>(std::ranges::count_if(before, [](char c) { return (c & 0xc0) != 0x80; }))};
}

}  // namespace rdmacg::policy
