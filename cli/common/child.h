// Other programs, and text that comes in lines.
#pragma once

#include <spawn.h>

#include <csignal>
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

// For execvp and its like. It is valid while `words` is.
std::vector<char*> argv_of(std::vector<std::string>& words);

// Searches PATH, and leaves no signal blocked but those of `blocked`. Returns -1 and sets errno if it cannot start.
pid_t start_child(std::vector<std::string> words, const sigset_t& blocked,
                  const posix_spawn_file_actions_t* files = nullptr);

// As a shell gives it.
int exit_status_of(int wait_status);

// Gives the program no input. Returns its exit status, or throws an Error if it cannot start.
int run_child(const std::vector<std::string>& words, const OnLine& on_output, const OnLine& on_error);

}  // namespace rdmacg::cli
