#include "base/files.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <array>
#include <climits>
#include <cstdio>
#include <memory>

#include "base/fd.h"
#include "base/text.h"

namespace rdmacg {

Result<std::string> read_fd(int fd, std::size_t max_bytes) {
  std::string contents;
  std::array<char, 16384> buffer;
  while (contents.size() < max_bytes) {
    const ssize_t size = read(fd, buffer.data(), std::min(buffer.size(), max_bytes - contents.size()));
    if (size < 0) return failure("{}", std::strerror(errno));
    if (size == 0) break;
    contents.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return contents;
}

Result<std::string> read_file(const std::string& path, int folder, std::size_t max_bytes) {
  // Opening a FIFO that nobody writes must not wait; reading a pipe that somebody does may.
  const Fd file(openat(folder, path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!file) return system_failure("cannot read {}", path);
  fcntl(file.get(), F_SETFL, 0);
  auto contents = read_fd(file.get(), max_bytes);
  if (!contents) return failure("cannot read {}: {}", path, contents.error());
  return contents;
}

std::string read_value(const std::string& path, int folder) {
  std::string value = read_file(path, folder).value_or("");
  if (value.ends_with('\n')) value.pop_back();
  return value;
}

Result<> write_value(const std::string& path, std::string_view value) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW));
  if (!file || write(file.get(), value.data(), value.size()) < 0) return system_failure("cannot write {}", path);
  return {};
}

Result<> replace_file(const std::string& path, std::string_view contents, mode_t mode) {
  return replace_file(
      path, [&](const WritePiece& write) { write(contents); }, mode);
}

Result<> replace_file(const std::string& path, const std::function<void(const WritePiece&)>& produce, mode_t mode) {
  const std::string draft = path + ".new";
  const int fd = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, mode);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fd < 0 ? nullptr : fdopen(fd, "w"), std::fclose);
  if (!file) return system_failure("cannot write {}", path);
  int write_error = 0;
  produce([&](std::string_view piece) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1) write_error = errno;
  });
  errno = write_error;
  if (write_error == 0 && std::fflush(file.get()) == 0 && fchmod(fd, mode) == 0 && fsync(fd) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0) {
    return {};
  }
  auto error = system_failure("cannot write {}", path);
  unlink(draft.c_str());
  return error;
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string read_link(const std::string& path, int folder) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlinkat(folder, path.c_str(), target.data(), target.size());
  return size < 0 ? std::string() : std::string(target.data(), static_cast<std::size_t>(size));
}

std::vector<std::string> list_folder(const std::string& path, int folder, Entries which) {
  std::vector<std::string> names;
  const int fd = openat(folder, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(fd < 0 ? nullptr : fdopendir(fd), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != ".." && (which == Entries::all || entry->d_type == DT_DIR)) names.emplace_back(name);
  }
  return names;
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return from_bytes(system.nodename);
}

void raise_descriptor_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace rdmacg
