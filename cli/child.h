// Other programs, and text that comes in lines.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace rdmacg::cli {

using OnLine = std::function<void(std::string_view)>;

class LineSplitter {
 public:
  // A longer line is cut there.
  static constexpr std::size_t kMaxLineBytes = 16 << 20;

  explicit LineSplitter(OnLine on_line) : on_line_(std::move(on_line)) {}

  // False at the end of the input, where a last line without its end is passed on too. errno is then 0, or the error.
  bool read_from(int fd);

 private:
  OnLine on_line_;
  std::vector<char> buffer_ = std::vector<char>(1 << 18);
  std::string begun_;
};

// Searches PATH, and gives the program no input. Returns its exit status, or throws a Failure if it cannot start.
int run_child(std::vector<std::string> words, const OnLine& on_output, const OnLine& on_error);

}  // namespace rdmacg::cli
