// A command's options. Each command declares its own, and then calls parse().
// Only command_line.cpp includes CLI11, which is slow to compile.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/common/error.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace rdmacg::cli {

// What parse() throws once it has answered --help.
struct HelpShown {};

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  // The others must have been declared before it.
  const Option& needs(const char* other) const;
  const Option& excludes(const std::vector<const char*>& others) const;
  const Option& required() const;
  // For a list: it takes one word each time that it is given.
  const Option& repeated() const;
  const Option& shows_default(const std::string& text) const;

 private:
  CLI::Option* option_;
};

struct Range {
  unsigned least = 0;
  unsigned most = std::numeric_limits<unsigned>::max();
};

// These two read an option's value, or throw a UsageError.
unsigned number_in(const std::string& text, Range range);
std::string one_of(std::string_view text, const std::vector<std::string>& choices);

class CommandLine {
 public:
  // `name` is such as "rdmactl status".
  CommandLine(const std::string& name, const std::string& summary, std::vector<std::string> words);
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;
  ~CommandLine();

  // `names` is such as "-n,--last". One without dashes, such as "FILE", stands for the words that are no option.
  Option flag(const char* names, bool& into, const char* help);
  Option flag(const char* names, const std::function<void()>& take, const char* help);
  Option value(const char* names, const char* kind, std::optional<std::string>& into, const char* help);
  Option value(const char* names, const char* kind, const std::function<void(const std::string&)>& take,
               const char* help);
  Option list(const char* names, const char* kind, std::vector<std::string>& into, const char* help);
  Option number(const char* names, unsigned& into, Range range, const char* help);
  Option number(const char* names, std::optional<unsigned>& into, const char* help);

  // Throws a UsageError, or HelpShown.
  void parse(const std::vector<const char*>& examples);

  // Every command has --json. Wrong usage leaves the flags unread, and then the word itself counts.
  [[nodiscard]] bool wants_json() const;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] const std::vector<std::string>& words() const { return words_; }
  // Words that say the same as those that were parsed, without these options. They go by their long names.
  [[nodiscard]] std::vector<std::string> words_without(const std::vector<std::string>& unwanted) const;
  // Keeps the words from there on away from the parser.
  std::vector<std::string> take_words(std::size_t first);

  // Printed if the command fails.
  std::vector<std::string> hints;

 private:
  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> words_;
  bool is_parsed_ = false;
  bool is_json_ = false;
};

}  // namespace rdmacg::cli
