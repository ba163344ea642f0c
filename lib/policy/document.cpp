#include "policy/document.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"
#include "base/text.h"

namespace rdmacg::policy {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kNumberCharacters = "0123456789+-.eE";
// Bounds the memory that a file of [0,0,0,... takes. No policy is denser than `"qp":1,` over and over.
constexpr std::size_t kMaxValues = kMaxFileBytes / 7;
constexpr int kNumberOverflow = 406;  // the id that nlohmann/json documents for it
constexpr const char* kBadNumber = "this is not a JSON number; leave out leading zeros and separators";

// The offset after the string that starts at `at`, or after its line if the string is not closed.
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
  std::size_t comma = std::string_view::npos;  // set while the last token is a comma that follows a value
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

// The parser does not say where a value stands, so this counts the bytes that it has read.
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

// What JSON's grammar allows at some place.
enum class Expected { value, key, colon, next_member, next_element, end };

const char* name_of(Expected expected) {
  constexpr std::array kNames{"'[', '{', or a literal", "string literal", "':'",
                              "'}' or a comma",         "']' or a comma", "end of input"};
  return kNames.at(static_cast<std::size_t>(expected));
}

// Why the parser rejected the string at the start of `rest`, after reading `size` bytes of it.
std::string explain_string(std::string_view rest, std::size_t size) {
  const std::string_view whole = rest.substr(0, end_of_string(rest, 0));
  if (whole.size() < 2 || !whole.ends_with('"')) return "this text has no closing \" on its line";
  const auto last = static_cast<unsigned char>(rest[size - 1]);
  const auto before = static_cast<unsigned char>(rest[size - 2]);
  if (before != '\\' && std::max(before, last) >= 0x80 && from_bytes(whole) != whole)
    return "this text is not UTF-8; save the file as UTF-8";
  if (before != '\\' && last < 0x20) return "this text has a tab or another control character; remove it";
  return R"(this text has a backslash that starts no JSON escape; write \\ for a backslash)";
}

// Why the token at the start of `rest` cannot stand there.
std::string explain_token(std::string_view rest, Expected expected) {
  if (rest.empty()) return "the file ends early; a closing } or ] is missing";
  const auto starts_with_any = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return rest.starts_with(start); });
  };
  if (starts_with_any({"'", "\u201c", "\u201d", "\u201e", "\u2018", "\u2019"}))
    return "JSON needs straight double quotes (\")";
  if (rest.starts_with("\u00a0")) return "this is a no-break space; use an ordinary one";
  if (rest.starts_with("```")) return "this line is Markdown, not JSON; remove it";
  if (static_cast<unsigned char>(rest.front()) < 0x20) return "this is a control character; remove it";

  const auto unexpected = [&](std::string_view token) {
    return fmt::format("unexpected {}; expected {}", token, name_of(expected));
  };
  if (rest.starts_with('"')) return unexpected("string literal");
  if (is_digit(rest.front())) return unexpected("number literal");
  if (contains("{}[],:=;", rest.substr(0, 1))) return unexpected(fmt::format("'{}'", rest.front()));
  return "unexpected text; keys, words and sizes such as \"64G\" go in double quotes";
}

// Builds the tree from the parser's events. The parser says only that it failed; the place and the cause come from
// the text and from how far the tree has grown.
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
    after_key_ = true;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const auto [at, expected] = next_place();
    const std::string_view rest = text_.substr(at);
    const bool number = rest.starts_with('-') || (!rest.empty() && is_digit(rest.front()));
    if (error.id == kNumberOverflow) return fail(at, "this number is too large; write \"max\" for no limit");
    if (number && expected == Expected::value) return fail(at, kBadNumber);
    // In 4,096 the parser takes 096 for the next key.
    if (number && expected == Expected::key && at >= 2 && text_[at - 1] == ',' && is_digit(text_[at - 2]))
      return fail(at - 1, "this comma could mean thousands or decimals; leave it out");
    if (rest.starts_with('"') && (expected == Expected::value || expected == Expected::key))
      return fail(at, explain_string(rest, consumed_ - at));
    return fail(at, explain_token(rest, expected));
  }

 private:
  bool fail(std::size_t at, std::string cause) {
    problem_.offset = at;
    problem_.cause.swap(cause);
    return false;
  }

  // The first token that the parser has not accepted, and what belongs there.
  [[nodiscard]] std::pair<std::size_t, Expected> next_place() const {
    const std::size_t at = skip(token_end_);
    const std::string_view rest = text_.substr(at);
    if (open_.empty()) return {at, values_ > 0 ? Expected::end : Expected::value};
    if (after_key_)
      return rest.starts_with(':') ? std::pair(skip(at + 1), Expected::value) : std::pair(at, Expected::colon);
    const bool in_object = open_.back()->type == JsonValue::Type::object;
    const Expected item = in_object ? Expected::key : Expected::value;
    if (open_.back()->children.empty()) return {at, item};
    if (rest.starts_with(',')) return {skip(at + 1), item};
    return {at, in_object ? Expected::next_member : Expected::next_element};
  }

  [[nodiscard]] std::size_t skip(std::size_t at) const {
    return std::min(text_.find_first_not_of(kSpace, at), text_.size());
  }

  // Where the token that was just read began. The parser has no events for commas and colons.
  std::size_t next_token() {
    const std::size_t at = skip(std::exchange(token_end_, consumed_));
    return text_[at] == ',' || text_[at] == ':' ? skip(at + 1) : at;
  }

  JsonValue& append(JsonValue::Type type) {
    JsonValue& added = open_.empty() ? root_ : open_.back()->children.emplace_back();
    added.type = type;
    added.offset = next_token();
    added.key = std::exchange(key_, {});
    added.key_offset = key_offset_;
    after_key_ = false;
    ++values_;
    return added;
  }

  [[nodiscard]] bool has_room(const JsonValue& added) {
    return values_ <= kMaxValues || fail(added.offset, "this is more values than a policy can have");
  }

  bool add(JsonValue::Type type, std::string text) {
    JsonValue& added = append(type);
    added.text = std::move(text);
    return has_room(added);
  }

  // The parser reads one character past a number. It also stops early, as after the 0 of 010.
  bool add_number() {
    JsonValue& added = append(JsonValue::Type::number);
    token_end_ = std::min(text_.find_first_not_of(kNumberCharacters, added.offset), text_.size());
    if (token_end_ >= consumed_ && token_end_ < text_.size()) return fail(added.offset, kBadNumber);
    added.text = text_.substr(added.offset, token_end_ - added.offset);
    return has_room(added);
  }

  bool open(JsonValue::Type type) {
    open_.push_back(&append(type));
    if (open_.size() > kMaxDepth)
      return fail(open_.back()->offset, fmt::format("nested more than {} levels deep", kMaxDepth));
    return has_room(*open_.back());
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
  bool after_key_ = false;
  std::size_t values_ = 0;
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
