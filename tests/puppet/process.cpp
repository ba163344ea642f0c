// Commands that do to the process what a program may: fork, take signals, use descriptors and load libraries.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "protocol/close_notifier.h"
#include "tests/puppet/puppet.h"

namespace rdmacg::puppet {
namespace {

// The child takes the commands from here on. A waiting parent answers the child's "exit".
Answer fork_and(bool parent_exits) {
  const pid_t child = fork();
  if (child == 0) return {getpid()};
  if (parent_exits) _exit(0);
  return {waitpid(child, nullptr, 0)};
}

// Each child creates and destroys too, which would hang on a lock that the other thread held.
Answer fork_while_creating(const Words& words) {
  std::atomic<bool> done = false;
  std::thread creator([&] {
    while (!done) churn({"ah"});
  });
  Answer answer;
  for (long i = 0; i < words.count; ++i) {
    const pid_t child = fork();
    if (child == 0) _exit(churn({"ah"}).error == ENOMEM ? 0 : 1);
    int status = 0;
    waitpid(child, &status, 0);
    answer.count += status == 0 ? 1 : 0;
  }
  done = true;
  creator.join();
  return answer;
}

// Without libibverbs: a close notifier's command has the same shape.
template <typename Send>
bool allocate_pd(std::uint32_t driver, const Send& send) {
  return rdmacg::make_close_notifier(driver, [&](void* command) {
           static_cast<ib_uverbs_ioctl_hdr*>(command)->attrs[0].data = IB_USER_VERBS_CMD_ALLOC_PD;
           return send(context->verbs()->cmd_fd, command);
         }) >= 0;
}

// A handler may not call libibverbs. The shim charges this, and the kernel then rejects it for its driver.
void allocate_pd_in_handler(int /*signal*/) {
  const int error = errno;
  allocate_pd(RDMA_DRIVER_UNKNOWN, [](int fd, void* command) { return ioctl(fd, RDMA_VERBS_IOCTL, command); });
  errno = error;
}

Answer allocate_pd_past_shim(const Words& /*words*/) {
  return outcome(allocate_pd(RDMA_DRIVER_RXE,
                             [](int fd, void* command) { return syscall(SYS_ioctl, fd, RDMA_VERBS_IOCTL, command); }));
}

// Each create is interrupted a little later than the last, by a handler that creates too.
Answer make_under_signals(const Words& words) {
  struct sigaction action {};
  action.sa_handler = allocate_pd_in_handler;
  sigaction(SIGALRM, &action, nullptr);
  Answer answer;
  for (long i = 0; i < words.count; ++i) {
    const itimerval soon{{}, {0, 1 + i * 3000 / words.count}};
    setitimer(ITIMER_REAL, &soon, nullptr);
    const Answer one = churn({words.kind});
    answer = {answer.count + one.count, one.error != 0 ? one.error : answer.error};
  }
  const itimerval never{};
  setitimer(ITIMER_REAL, &never, nullptr);
  return answer;
}

// The cancellation is pending before the create, so any cancellation point within it would act.
Answer make_while_cancelled(const Words& words) {
  Answer answer{-1, 0};
  std::thread([&] {
    pthread_cancel(pthread_self());
    answer = make(words, made[words.kind]);
    pthread_testcancel();
  }).join();
  return answer;
}

// Closes every descriptor that is a socket or an unlinked file, or puts a file of our own in its place.
Answer clobber(const Words& words) {
  const int own = open("/dev/full", O_RDWR);
  Answer answer;
  for (int fd = STDERR_FILENO + 1; fd < 64; ++fd) {
    struct stat status {};
    if (fstat(fd, &status) != 0 || !(S_ISSOCK(status.st_mode) || (S_ISREG(status.st_mode) && status.st_nlink == 0)))
      continue;
    words.kind == "close" ? close(fd) : dup2(own, fd);
    ++answer.count;
  }
  close(own);
  return answer;
}

Answer count_own_files(const Words& /*words*/) {
  struct stat own {};
  stat("/dev/full", &own);
  Answer answer;
  for (int fd = 0; fd < 64; ++fd) {
    struct stat status {};
    answer.count += fstat(fd, &status) == 0 && status.st_rdev == own.st_rdev ? 1 : 0;
  }
  return answer;
}

Answer use_up_descriptors(const Words& /*words*/) {
  const rlimit few{32, 32};
  setrlimit(RLIMIT_NOFILE, &few);
  while (dup(STDIN_FILENO) >= 0) {
  }
  return {1, errno};
}

Answer replace_stderr(const Words& words) {
  close(STDERR_FILENO);
  return outcome(open(words.kind.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600) == STDERR_FILENO);
}

// How many bytes an ioctl finds in a pipe that was given `count`.
Answer ask_pipe(const Words& words) {
  std::array<int, 2> ends{};
  const std::string bytes(words.count, 'x');
  int waiting = 0;
  const bool done = pipe(ends.data()) == 0 && write(ends[1], bytes.data(), bytes.size()) >= 0 &&
                    ioctl(ends[0], FIONREAD, &waiting) == 0;
  return {waiting, done ? 0 : errno};
}

// 1 if dlerror() names a library that could not be loaded, even with an ioctl in between.
Answer keep_dlerror(const Words& words) {
  if (dlopen(words.kind.c_str(), RTLD_NOW) != nullptr) return {};
  ask_pipe(words);
  const char* message = dlerror();
  return {message != nullptr && std::strstr(message, words.kind.c_str()) != nullptr ? 1 : 0};
}

Answer count_descriptors(const Words& /*words*/) {
  return {std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})};
}

Answer count_account_mappings(const Words& /*words*/) {
  Answer answer;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    answer.count += line.find("memfd:rdmacg") != std::string::npos ? 1 : 0;
  return answer;
}

}  // namespace

Commands process_commands() {
  return {
      {"new-session", [](const Words&) { return outcome(setsid() > 0); }},
      {"fork", [](const Words&) { return fork_and(false); }},
      {"fork-and-exit", [](const Words&) { return fork_and(true); }},
      {"exit", [](const Words&) -> Answer { _exit(0); }},
      {"exec", [](const Words&) { return outcome(execl("/proc/self/exe", "puppet", "--announce", nullptr) == 0); }},
      {"fork-while-creating", fork_while_creating},
      {"churn-under-signals", make_under_signals},
      {"make-while-cancelled", make_while_cancelled},
      {"make-past-shim", allocate_pd_past_shim},
      {"clobber", clobber},
      {"count-own-files", count_own_files},
      {"use-up-descriptors", use_up_descriptors},
      {"replace-stderr", replace_stderr},
      {"ioctl", ask_pipe},
      {"dlopen", [](const Words& words) { return outcome(dlopen(words.kind.c_str(), RTLD_NOW) != nullptr); }},
      {"dlerror", keep_dlerror},
      {"descriptors", count_descriptors},
      {"mappings", count_account_mappings},
  };
}

}  // namespace rdmacg::puppet
