#include "tests/support/subprocess.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <thread>

#include "base/files.h"

namespace rdmacg::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kCannotRun = 127;
constexpr int kKilledBySignal = 128;

[[noreturn]] void throw_errno(std::string_view what) { throw std::runtime_error(system_failure("{}", what).value()); }

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
    read_end = Fd(ends[0]);
    write_end = Fd(ends[1]);
  }
  Fd read_end;
  Fd write_end;
};

void in_child(bool succeeded, const char* what) {
  if (succeeded) return;
  perror(what);
  _exit(kCannotRun);
}

[[noreturn]] void become(const Spawn& spawn) {
  if (!spawn.cgroup_dir.empty()) {
    in_child(write_value(spawn.cgroup_dir + "/cgroup.procs", "0").has_value(), spawn.cgroup_dir.c_str());
  }
  for (const auto& [name, value] : spawn.env) setenv(name.c_str(), value.c_str(), 1);
  if (spawn.before_exec) spawn.before_exec();
  if (const auto uid = spawn.uid) {
    in_child(setgroups(0, nullptr) == 0 && setgid(*uid) == 0 && setuid(*uid) == 0, "cannot change user");
  }
  std::vector<char*> argv;
  argv.reserve(spawn.argv.size() + 1);
  for (const std::string& word : spawn.argv) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  execvp(spawn.argv.front().c_str(), argv.data());
  perror(argv[0]);
  _exit(kCannotRun);
}

}  // namespace

Subprocess::Subprocess(const Spawn& spawn) : name_(spawn.argv.at(0)), stderr_(memfd_create("stderr", MFD_CLOEXEC)) {
  // Appending, so that processes which share it do not overwrite each other.
  if (!stderr_ || fcntl(stderr_.get(), F_SETFL, O_APPEND) != 0) throw_errno("cannot make a file for stderr");
  Pipe input;
  Pipe output;
  pid_ = fork();
  if (pid_ < 0) throw_errno("cannot fork");
  if (pid_ == 0) {
    setpgid(0, 0);
    dup2(input.read_end.get(), STDIN_FILENO);
    dup2(output.write_end.get(), STDOUT_FILENO);
    dup2(stderr_.get(), STDERR_FILENO);
    // What our own parent ignored or blocked must not hide a signal from a test.
    for (const int number : {SIGPIPE, SIGXFSZ, SIGINT, SIGHUP}) std::signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    try {
      become(spawn);
    } catch (const std::exception& error) {
      in_child(false, error.what());
    }
  }
  // Here too: the destructor may run before the child does.
  setpgid(pid_, pid_);
  exited_ = Fd(syscall(SYS_pidfd_open, pid_, 0));
  stdin_ = std::move(input.write_end);
  stdout_ = std::move(output.read_end);
}

Subprocess::~Subprocess() {
  if (pid_ < 0) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Subprocess::swap(Subprocess& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(name_, other.name_);
  std::swap(stdin_, other.stdin_);
  std::swap(stdout_, other.stdout_);
  std::swap(stderr_, other.stderr_);
  std::swap(exited_, other.exited_);
  std::swap(unread_, other.unread_);
}

// Only the destructor reaps, so that the pid cannot have been reused when it is signalled.
std::optional<int> Subprocess::exit_status() const {
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) throw_errno("cannot wait for " + name_);
  if (info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? info.si_status : kKilledBySignal + info.si_status;
}

void Subprocess::signal(int number) const {
  if (pid_ < 0 || kill(pid_, number) != 0) fail("cannot be signalled");
}

void Subprocess::write_line(std::string_view text) {
  const std::string line = fmt::format("{}\n", text);
  const auto previous = std::signal(SIGPIPE, SIG_IGN);
  const ssize_t written = write(stdin_.get(), line.data(), line.size());
  std::signal(SIGPIPE, previous);
  if (written != std::ssize(line)) fail("no longer reads its input");
}

// False if nothing came. Closes stdout at its end.
bool Subprocess::read_more(std::chrono::milliseconds patience) {
  pollfd output{stdout_.get(), POLLIN, 0};
  if (!stdout_ || poll(&output, 1, static_cast<int>(patience.count())) <= 0) return false;
  std::array<char, 65536> buffer;
  const ssize_t length = read(stdout_.get(), buffer.data(), buffer.size());
  if (length == 0) stdout_ = Fd();
  if (length > 0) unread_.append(buffer.data(), length);
  return length > 0;
}

std::string Subprocess::read_line() {
  const auto deadline = Clock::now() + 120s;
  std::size_t end = 0;
  while ((end = unread_.find('\n')) == std::string::npos) {
    if (!stdout_) fail("ended its output where a line was expected");
    if (Clock::now() > deadline) fail("printed no line in time");
    read_more(1s);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

// Waits for the process and not for the end of its output, which its children may hold open.
int Subprocess::wait() {
  stdin_ = Fd();
  const auto deadline = Clock::now() + 300s;
  while (Clock::now() < deadline) {
    if (const auto status = exit_status()) {
      while (read_more(0ms) && Clock::now() < deadline) {
      }
      return *status;
    }
    std::array events{pollfd{stdout_.get(), POLLIN, 0}, pollfd{exited_.get(), POLLIN, 0}};
    poll(events.data(), events.size(), 50);
    read_more(0ms);
  }
  fail("did not end in time");
}

std::string Subprocess::err() const {
  struct stat file {};
  fstat(stderr_.get(), &file);
  std::string text(file.st_size, '\0');
  text.resize(std::max<ssize_t>(0, pread(stderr_.get(), text.data(), text.size(), 0)));
  return text;
}

void Subprocess::fail(std::string_view what) const {
  throw std::runtime_error(fmt::format("{} {}\nstdout: {}\nstderr: {}", name_, what, unread_, err()));
}

Outcome run(const Spawn& spawn) {
  Subprocess child(spawn);
  const int status = child.wait();
  return {status, child.out(), child.err()};
}

Outcome shell(const std::string& script) { return run({.argv = {"sh", "-c", script}}); }

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + 60s;
  for (auto pause = 1ms; !condition(); pause = std::min(pause * 2, 100ms)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

TempDir::TempDir() {
  if (mkdtemp(path_.data()) == nullptr || chmod(path_.c_str(), 0755) != 0) throw_errno("cannot make " + path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TempDir::write(const std::string& name, std::string_view text) const { write_file(path(name), text); }

void write_file(const std::string& path, std::string_view text) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text)) throw_errno("cannot write " + path);
}

}  // namespace rdmacg::test
