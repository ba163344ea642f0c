#include "host/process.h"

#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::host {
namespace {

// A word after `label`, on the line that starts with it.
std::string_view word_after(std::string_view text, std::string_view label, std::size_t which = 0) {
  for (const std::string_view line : split(text, "\n")) {
    if (!line.starts_with(label)) continue;
    const auto words = split(line.substr(label.size()), " \t");
    return which < words.size() ? words[which] : std::string_view();
  }
  return {};
}

// A process whose first thread has ended shows its files only under its other threads.
bool has_files(int folder) { return !read_link("root", folder).empty() || errno != ENOENT; }

}  // namespace

std::optional<FileIdentity> identify(int folder, const std::string& path) {
  struct statx status {};
  if (statx(folder, path.c_str(), AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) != 0)
    return std::nullopt;
  return FileIdentity{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                      S_ISCHR(status.stx_mode) ? makedev(status.stx_rdev_major, status.stx_rdev_minor) : 0};
}

std::set<pid_t> all_processes() {
  std::set<pid_t> pids;
  for (const std::string& name : list_folder("/proc")) {
    if (const auto pid = parse_number<pid_t>(name)) pids.insert(*pid);
  }
  return pids;
}

Fd open_pidfd(pid_t pid) { return Fd(syscall(SYS_pidfd_open, pid, 0)); }

Fd copy_descriptor(pid_t pid, int fd) { return Fd(syscall(SYS_pidfd_getfd, open_pidfd(pid).get(), fd, 0)); }

Result<Process> Process::open_first_thread(pid_t pid) {
  Fd folder(::open(fmt::format("/proc/{}", pid).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return system_failure("cannot see process {}", pid);
  return Process(pid, std::move(folder));
}

Result<Process> Process::open(pid_t pid) {
  Result<Process> first = open_first_thread(pid);
  if (!first || has_files(first->folder())) return first;
  for (const std::string& thread : list_folder("task", first->folder())) {
    Fd task(openat(first->folder(), ("task/" + thread).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (task && has_files(task.get())) return Process(pid, std::move(task));
  }
  return failure("process {} has ended", pid);
}

// The kernel makes these files whole for each read from the start.
std::string Process::read_again(Fd& file, const char* name) const {
  if (!file) file = Fd(openat(folder(), name, O_RDONLY | O_CLOEXEC));
  std::array<char, 2048> buffer;
  const ssize_t size = pread(file.get(), buffer.data(), buffer.size(), 0);
  if (size == std::ssize(buffer)) return read_value(name, folder());
  std::string_view text(buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  if (text.ends_with('\n')) text.remove_suffix(1);
  return std::string(text);
}

std::string Process::command() const { return from_bytes(read_again(command_file_, "comm")); }

std::string Process::cgroup_lines() const { return read_again(cgroup_file_, "cgroup"); }

std::optional<std::uint64_t> Process::status_number(std::string_view field, int base) const {
  return parse_number<std::uint64_t>(word_after(read_value("status", folder()), field), base);
}

uid_t Process::uid() const { return static_cast<uid_t>(status_number("Uid:").value_or(-1)); }

pid_t Process::leader() const { return static_cast<pid_t>(status_number("Tgid:").value_or(0)); }

ProcessLimit Process::limit_named(std::string_view label) const {
  const std::string limits = read_value("limits", folder());
  const auto value = [&](std::size_t which) {
    return std::min(parse_number<Count>(word_after(limits, label, which)).value_or(kMaxCount), kMaxCount);
  };
  return {value(0), value(1)};
}

ProcessLimit Process::locked_memory() const {
  // The capability exempts a process only if it holds in the first user namespace.
  const bool exempt = (status_number("CapEff:", 16).value_or(0) >> CAP_IPC_LOCK & 1) != 0 &&
                      read_link("ns/user", folder()) == read_link("/proc/self/ns/user");
  ProcessLimit limit = exempt ? ProcessLimit() : limit_named("Max locked memory");
  limit.used = status_number("VmPin:").value_or(0) * 1024;
  return limit;
}

}  // namespace rdmacg::host
