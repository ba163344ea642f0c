#include "cli/common/command_line.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "base/text.h"

namespace rdmacg::cli {

const Option& Option::needs(const char* other) const {
  option_->needs(other);
  return *this;
}

const Option& Option::excludes(const std::vector<const char*>& others) const {
  for (const char* other : others) option_->excludes(other);
  return *this;
}

const Option& Option::required() const {
  option_->required();
  return *this;
}

const Option& Option::repeated() const {
  option_->allow_extra_args(false);
  return *this;
}

const Option& Option::shows_default(const std::string& text) const {
  option_->default_str(text);
  return *this;
}

unsigned number_in(const std::string& text, Range range) {
  const std::optional<unsigned> number = parse_number<unsigned>(trimmed(text));
  if (number && *number >= range.least && *number <= range.most) return *number;
  throw UsageError(fmt::format("\"{:.40}\" is not a whole number from {} to {}", text, range.least, range.most));
}

std::string one_of(std::string_view text, const std::vector<std::string>& choices) {
  std::string choice = lower_case(text);
  if (std::ranges::count(choices, choice) != 0) return choice;
  throw UsageError(fmt::format("\"{:.40}\" is unknown{}", text, suggestion(text, choices)));
}

CommandLine::CommandLine(const std::string& name, const std::string& summary, std::vector<std::string> words)
    : app_(std::make_unique<CLI::App>(summary, name)), words_(std::move(words)) {
  flag("--json", is_json_, "Print JSON");
}

CommandLine::~CommandLine() = default;

Option CommandLine::flag(const char* names, bool& into, const char* help) {
  return flag(
      names, [&into] { into = true; }, help);
}

Option CommandLine::flag(const char* names, const std::function<void()>& take, const char* help) {
  return Option(app_->add_flag_callback(names, take, help));
}

Option CommandLine::value(const char* names, const char* kind, std::optional<std::string>& into, const char* help) {
  return value(
      names, kind, [&into](const std::string& text) { into = text; }, help);
}

Option CommandLine::value(const char* names, const char* kind, const std::function<void(const std::string&)>& take,
                          const char* help) {
  const auto take_or_name = [take, name = split(names, ",").back()](const std::string& text) {
    try {
      take(text);
    } catch (const UsageError& error) {
      throw CLI::ValidationError(std::string(name), error.what());
    }
  };
  return Option(app_->add_option_function<std::string>(names, take_or_name, help)->type_name(kind));
}

Option CommandLine::list(const char* names, const char* kind, std::vector<std::string>& into, const char* help) {
  return Option(app_->add_option(names, into, help)->type_name(kind));
}

Option CommandLine::number(const char* names, unsigned& into, Range range, const char* help) {
  const auto take = [&into, range](const std::string& text) { into = number_in(text, range); };
  return value(names, "N", take, help).shows_default(std::to_string(into));
}

Option CommandLine::number(const char* names, std::optional<unsigned>& into, const char* help) {
  return value(
      names, "N", [&into](const std::string& text) { into = number_in(text, {}); }, help);
}

void CommandLine::parse(const std::vector<const char*>& examples) {
  try {
    app_->parse(std::vector(words_.rbegin(), words_.rend()));
    is_parsed_ = true;
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}\n\nExamples:\n", trimmed(app_->help()));
    for (const char* example : examples) fmt::print("  {}\n", example);
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{} (see: {} --help)", error.what(), app_->get_name()));
  }
}

std::string CommandLine::name() const { return app_->get_name(); }

bool CommandLine::wants_json() const { return is_parsed_ ? is_json_ : std::ranges::count(words_, "--json") != 0; }

std::vector<std::string> CommandLine::words_without(const std::vector<std::string>& unwanted) const {
  std::vector<std::string> words;
  std::vector<std::string> operands{"--"};
  for (const CLI::Option* option : app_->get_options()) {
    if (std::ranges::count(unwanted, option->get_name()) != 0) continue;
    for (const std::string& value : option->results()) {
      if (option->get_positional()) {
        operands.push_back(value);
      } else if (option->get_expected_max() == 0) {
        words.push_back(fmt::format("{}={}", option->get_name(), value));
      } else {
        words.insert(words.end(), {option->get_name(), value});
      }
    }
  }
  words.insert(words.end(), operands.begin(), operands.end());
  return words;
}

std::vector<std::string> CommandLine::take_words(std::size_t first) {
  std::vector<std::string> taken(words_.begin() + static_cast<std::ptrdiff_t>(first), words_.end());
  words_.resize(first);
  return taken;
}

}  // namespace rdmacg::cli
