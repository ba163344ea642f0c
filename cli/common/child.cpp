#include "cli/common/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/fd.h"
#include "base/result.h"
#include "cli/common/error.h"

namespace rdmacg::cli {

bool LineSplitter::read_from(int fd) {
  const ssize_t size = read(fd, buffer_.data(), buffer_.size());
  if (size < 0) return errno == EINTR;
  std::string_view unread(buffer_.data(), static_cast<std::size_t>(size));
  const auto keep = [&](std::string_view piece) { begun_ += piece.substr(0, kMaxLineBytes - begun_.size()); };
  for (std::size_t end = 0; (end = unread.find('\n')) != std::string_view::npos; unread.remove_prefix(end + 1)) {
    if (!begun_.empty()) keep(unread.substr(0, end));
    on_line_(begun_.empty() ? unread.substr(0, end) : begun_);
    begun_.clear();
  }
  keep(unread);
  if (size == 0 && !begun_.empty()) on_line_(std::exchange(begun_, ""));
  errno = 0;
  return size != 0;
}

std::vector<char*> argv_of(std::vector<std::string>& words) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  return argv;
}

pid_t start_child(std::vector<std::string> words, const sigset_t& blocked, const posix_spawn_file_actions_t* files) {
  // If our parent has left it ignored, the child's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0].c_str(), files, &attributes, argv_of(words).data(), environ);
  posix_spawnattr_destroy(&attributes);
  errno = error;
  return error == 0 ? child : -1;
}

int exit_status_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int run_child(const std::vector<std::string>& words, const OnLine& on_output, const OnLine& on_error) {
  std::array<Fd, 2> readers;
  std::array<Fd, 2> writers;
  for (const std::size_t stream : {0, 1}) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error(system_failure("cannot make a pipe").value());
    readers.at(stream) = Fd(ends[0]);
    writers.at(stream) = Fd(ends[1]);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, writers[0].get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, writers[1].get(), STDERR_FILENO);
  const pid_t child = start_child(words, {}, &actions);
  const int error = errno;
  posix_spawn_file_actions_destroy(&actions);
  writers = {};
  if (child < 0) throw Error(fmt::format("cannot run {}: {}", words[0], std::strerror(error)));

  std::array splitters{LineSplitter(on_output), LineSplitter(on_error)};
  std::array streams{pollfd{readers[0].get(), POLLIN, 0}, pollfd{readers[1].get(), POLLIN, 0}};
  while (streams[0].fd >= 0 || streams[1].fd >= 0) {
    if (poll(streams.data(), streams.size(), -1) < 0) continue;
    for (const std::size_t stream : {0, 1}) {
      pollfd& each = streams.at(stream);
      if (each.revents != 0 && !splitters.at(stream).read_from(each.fd)) each.fd = -1;
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  return exit_status_of(status);
}

}  // namespace rdmacg::cli
