// An ordinary verbs program that takes one command a line on stdin, and answers "COUNT ERRNO".
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <thread>

#include "protocol/lifeline.h"
#include "tests/system/programs/verbs_objects.h"

namespace {

using rdmacg::test::Context;
using rdmacg::test::Object;

struct Answer {
  long count = 0;
  int error = 0;
};

struct Words {
  std::string kind;
  long count = 1;
  std::size_t bytes = 4096;
};

Context* context = nullptr;
std::map<std::string, std::vector<Object>> made;

Answer outcome(bool succeeded) { return succeeded ? Answer{1, 0} : Answer{0, errno}; }

Answer make(const Words& words, std::vector<Object>& into) {
  Answer answer;
  for (; answer.count < words.count; ++answer.count) {
    const Object object = context->make(words.kind, words.bytes);
    if (!object) return {answer.count, errno};
    into.push_back(object);
  }
  return answer;
}

Answer free_objects(const Words& words) {
  Answer answer;
  for (auto& objects = made[words.kind]; answer.count < words.count && !objects.empty(); ++answer.count) {
    if (const int error = objects.back().destroy()) return {answer.count, error};
    objects.pop_back();
  }
  return answer;
}

// Goes on after a failure, and counts the pairs that worked.
Answer churn(const Words& words) {
  Answer answer;
  for (long i = 0; i < words.count; ++i) {
    const Object object = context->make(words.kind, words.bytes);
    object&& object.destroy() == 0 ? ++answer.count : answer.error = errno;
  }
  return answer;
}

template <typename Work>
Answer in_threads(const std::string& kind, long threads, const Work& work) {
  std::vector<std::vector<Object>> results(threads);
  std::vector<std::thread> running;
  std::atomic<int> error = 0;
  running.reserve(threads);
  for (long i = 0; i < threads; ++i) {
    running.emplace_back([&, i] {
      if (const int failed = work(i, results[i])) error = failed;
    });
  }
  Answer answer;
  for (long i = 0; i < threads; ++i) {
    running[i].join();
    answer.count += std::ssize(results[i]);
    made[kind].insert(made[kind].end(), results[i].begin(), results[i].end());
  }
  answer.error = error;
  return answer;
}

// COUNT threads each create until they are refused.
Answer race(const Words& words) {
  return in_threads(words.kind, words.count, [&](long, auto& objects) {
    return make({words.kind, 10000}, objects).error;
  });
}

// Two threads create and destroy at random; COUNT is the seed. Any error but ENOMEM is reported.
Answer storm(const Words& words) {
  return in_threads("storm", 2, [&](long thread, std::vector<Object>& objects) {
    std::mt19937 random(words.count * 2 + thread);
    const std::array kinds{"pd", "cq", "qp", "mr", "fmr", "ah", "srq"};
    for (int step = 0; step < 60; ++step) {
      if (random() % 5 < 3 || objects.empty()) {
        const Object object = context->make(kinds.at(random() % kinds.size()), 4096 * (1 + random() % 3));
        if (!object && errno != ENOMEM) return errno;
        if (object) objects.push_back(object);
      } else {
        if (const int error = objects.back().destroy()) return error;
        objects.pop_back();
      }
    }
    return 0;
  });
}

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

// A handler may not call libibverbs, so this makes its own command: a lifeline's has the same shape.
void allocate_pd_in_handler(int /*signal*/) {
  const int error = errno;
  rdmacg::make_lifeline(0, [](void* command) {
    static_cast<ib_uverbs_ioctl_hdr*>(command)->attrs[0].data = IB_USER_VERBS_CMD_ALLOC_PD;
    return ioctl(context->verbs()->cmd_fd, RDMA_VERBS_IOCTL, command);
  });
  errno = error;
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

// Its objects stay in the kernel, but libibverbs can no longer destroy them.
Answer close_context(const Words& /*words*/) {
  made.clear();
  return outcome(ibv_close_device(context->verbs()) == 0);
}

// The provider's part of ibv_import_device, which rxe lacks: the same context under another number.
Answer import(const Words& /*words*/) {
  context->verbs()->cmd_fd = fcntl(context->verbs()->cmd_fd, F_DUPFD_CLOEXEC, 100);
  return {1};
}

const std::map<std::string, std::function<Answer(const Words&)>> kCommands{
    {"open", [](const Words& words) { return outcome((context = Context::open(words.kind)) != nullptr); }},
    {"close", close_context},
    {"prepare", [](const Words&) { return outcome(context->prepare()); }},
    {"unprepare", [](const Words&) { return outcome(context->unprepare()); }},
    {"new-session", [](const Words&) { return outcome(setsid() > 0); }},
    {"make", [](const Words& words) { return make(words, made[words.kind]); }},
    {"free", free_objects},
    {"free-busy-pd",
     [](const Words&) {
       return Answer{0, ibv_dealloc_pd(context->pd())};
     }},
    {"churn", churn},
    {"race", race},
    {"storm", storm},
    {"exercise", [](const Words& words) { return Answer{context->exercise(words.kind) ? 1 : 0}; }},
    {"fork", [](const Words&) { return fork_and(false); }},
    {"fork-and-exit", [](const Words&) { return fork_and(true); }},
    {"exit", [](const Words&) -> Answer { _exit(0); }},
    {"exec", [](const Words&) { return outcome(execl("/proc/self/exe", "puppet", "--announce", nullptr) == 0); }},
    {"fork-while-creating", fork_while_creating},
    {"churn-under-signals", make_under_signals},
    {"make-while-cancelled", make_while_cancelled},
    {"clobber", clobber},
    {"count-own-files", count_own_files},
    {"use-up-descriptors", use_up_descriptors},
    {"import", import},
};

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) std::cout << "1 0" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream stream(line);
    std::string command;
    Words words;
    stream >> command >> words.kind >> words.count >> words.bytes;
    const Answer answer = kCommands.at(command)(words);
    std::cout << answer.count << ' ' << answer.error << std::endl;
  }
}
