#include "cli/limits/typed_limits.h"

#include <algorithm>

#include "base/text.h"

namespace rdmacg::cli {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// A comma before a digit stays, so that parse_count can reject 4,096.
std::string with_spaces_for_commas(std::string text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == ',' && !is_digit(text[at + 1])) text[at] = ' ';
  }
  return text;
}

// Whether `word` goes on with the one before it, as in "qp = 4" and "mr_mem=64 GiB".
bool continues(const std::string& previous, std::string_view word) {
  if (word.starts_with('=')) return true;
  if (!contains(previous, "=") || contains(word, "=")) return false;
  return previous.ends_with('=') || policy::parse_assignments({fmt::format("{} {}", previous, word)}).has_value();
}

std::vector<std::string> words_of(const std::vector<std::string>& arguments) {
  const std::string text = with_spaces_for_commas(join(arguments, " "));
  std::vector<std::string> words;
  for (const std::string_view word : split(text, " \t\r\n")) {
    if (!words.empty() && continues(words.back(), word)) {
      words.back() += word;
    } else {
      words.emplace_back(word);
    }
  }
  return words;
}

}  // namespace

bool looks_like_device(std::string_view word) {
  return !word.empty() && (is_letter(word.front()) || word.front() == '*') &&
         word.find_first_of("=:") == std::string_view::npos &&
         word.find_first_of("0123456789*") != std::string_view::npos;
}

Result<TypedLimits> parse_typed_limits(const std::vector<std::string>& arguments) {
  std::vector<std::string> words = words_of(arguments);
  TypedLimits typed;
  if (!words.empty() && looks_like_device(words.front())) {
    typed.device = words.front();
    words.erase(words.begin());
  }
  if (words.empty()) return failure("give at least one KEY=VALUE, such as qp=64");
  if (const auto other = std::ranges::find_if(words, looks_like_device); other != words.end()) {
    if (!typed.device)
      return failure("\"{:.40}\" is not KEY=VALUE; a device goes before the limits, or after --device", *other);
    return failure(
        "these are limits for both {:.40} and {:.40}; run one command for each device, or name them with one glob such "
        "as 'mlx5_*'",
        *typed.device, *other);
  }
  if (words.size() > 1 && !contains(words[0], "=") && contains(words[1], "=") && !policy::parse_resource(words[0]))
    return failure("\"{:.40}\" is not KEY=VALUE; if it is a device, put --device before it", words[0]);
  if (std::ranges::any_of(words, [](const std::string& word) { return lower_case(word).starts_with("all="); })) {
    if (words.size() > 1 || lower_case(words[0]) != "all=max") return failure("all takes only max, and stands alone");
    typed.is_rescue = true;
    return typed;
  }
  return policy::parse_assignments(words).map([&](const policy::LimitSet& limits) {
    return TypedLimits{typed.device, limits};
  });
}

}  // namespace rdmacg::cli
