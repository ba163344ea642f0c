// Commands that use thousands of files, contexts or cgroups. They bypass libibverbs, which would take minutes.
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "tests/puppet/puppet.h"

namespace rdmacg::puppet {
namespace {

// Each of those used here has only the address of its response.
bool send_command(int fd, std::uint32_t number) {
  std::array<std::uint64_t, 32> response{};
  const struct {
    ib_uverbs_cmd_hdr header;
    std::uint64_t response;
  } command{{number, 4, sizeof response / 4}, reinterpret_cast<std::uintptr_t>(response.data())};
  if (write(fd, &command, sizeof command) < 0) return false;
  if (number == IB_USER_VERBS_CMD_GET_CONTEXT) close(static_cast<int>(response[0]));  // its file of events
  return true;
}

int open_file() { return open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC); }

int open_context() {
  const int fd = open_file();
  if (send_command(fd, IB_USER_VERBS_CMD_GET_CONTEXT)) return fd;
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

long make_pds(int fd, long most) {
  long count = 0;
  while (count < most && send_command(fd, IB_USER_VERBS_CMD_ALLOC_PD)) ++count;
  return count;
}

bool join(const std::string& cgroup) {
  const int fd = open((cgroup + "/cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC);
  const bool has_joined = write(fd, "0", 1) == 1;
  close(fd);
  return has_joined;
}

// Each gets a command that the kernel rejects, and no context. They stay open.
Answer hold_files(const Words& words) {
  return repeat(words.count, [] {
    const int fd = open_file();
    return fd >= 0 && !send_command(fd, IB_USER_VERBS_CMD_ALLOC_PD) && errno == EINVAL;
  });
}

Answer hold_contexts(const Words& words) {
  Answer answer;
  while (answer.count < words.count && open_context() >= 0) ++answer.count;
  return {answer.count, answer.count < words.count ? errno : 0};
}

// Makes COUNT cgroups in the folder KIND, and in each asks for DETAIL PDs on a context that stays open.
Answer hold_cgroups(const Words& words) {
  Answer answer;
  for (; answer.count < words.count; ++answer.count) {
    const std::string cgroup = words.kind + "/" + std::to_string(answer.count);
    const int fd = mkdir(cgroup.c_str(), 0755) == 0 && join(cgroup) ? open_context() : -1;
    if (fd < 0) return {answer.count, errno};
    make_pds(fd, words.detail);
  }
  return answer;
}

// Runs COUNT jobs in the folder KIND, one at a time, and counts those that got exactly DETAIL PDs. One in so many asks
// for more.
Answer run_jobs(const Words& words, long one_in) {
  static long number = 0;
  const std::string home = words.kind + "/system";
  std::filesystem::create_directories(home);
  return repeat(words.count, [&] {
    const std::string job = words.kind + "/job_" + std::to_string(++number);
    const std::string step = job + "/step_0";
    std::filesystem::create_directories(step);
    const int fd = join(step) ? open_context() : -1;
    const bool got_all = make_pds(fd, words.detail + (number % one_in == 0 ? 9 : 0)) == words.detail;
    close(fd);
    return join(home) && rmdir(step.c_str()) == 0 && rmdir(job.c_str()) == 0 && got_all;
  });
}

}  // namespace

Commands crowd_commands() {
  return {
      {"hold-files", hold_files},
      {"hold-contexts", hold_contexts},
      {"hold-cgroups", hold_cgroups},
      {"jobs", [](const Words& words) { return run_jobs(words, 100); }},
      {"refused-jobs", [](const Words& words) { return run_jobs(words, 1); }},
  };
}

}  // namespace rdmacg::puppet
