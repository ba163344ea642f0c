// Runs rdmactl for the plugin. The work is done in a process of its own, so that no fault of ours can end a step.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <string>
#include <utility>
#include <vector>

namespace rdmacg::slurm {

struct Answer {
  int status = -1;  // unless it exited
  std::vector<std::string> lines;
};

inline std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

// False if it takes too long.
inline bool read_lines(int fd, std::vector<std::string>& lines) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(8);
  std::string line;
  for (std::array<char, 4096> buffer{}; Clock::now() < deadline;) {
    if (pollfd output{fd, POLLIN, 0}; poll(&output, 1, 100) <= 0) continue;
    const ssize_t size = read(fd, buffer.data(), buffer.size());
    if (size <= 0) return true;
    for (const char c : std::string_view(buffer.data(), static_cast<std::size_t>(size))) {
      if (c != '\n') line += c;
      if (c == '\n') lines.push_back(std::exchange(line, ""));
    }
  }
  return false;
}

// What it prints on stderr is dropped: a job must not hear of our own troubles.
inline Answer run_helper(std::vector<std::string> words, std::vector<std::string> environment) {
  // Users choose some of the words, and one that was too long would keep it from starting.
  for (std::string& word : words) word.resize(std::min<std::size_t>(word.size(), 4096));
  const std::vector<char*> argv = pointers_to(words);
  const std::vector<char*> envp = pointers_to(environment);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const bool has_started = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), envp.data()) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  Answer answer;
  if (has_started) {
    if (!read_lines(ends[0], answer.lines)) kill(child, SIGKILL);
    // While the tasks run, slurmstepd may reap it first.
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (WIFEXITED(status)) answer.status = WEXITSTATUS(status);
  }
  close(ends[0]);
  return answer;
}

}  // namespace rdmacg::slurm
