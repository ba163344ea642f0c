#include "shim/own_memory.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

// Visits the start of each line, until `visit` returns false.
template <typename Visit>
void each_line(int fd, const Visit& visit) {
  std::array<char, 1024> piece{};
  std::array<char, 512> line{};
  std::size_t length = 0;
  for (long size = 0; (size = syscall(SYS_read, fd, piece.data(), piece.size())) > 0;) {
    for (long at = 0; at < size; ++at) {
      if (piece[at] != '\n') {
        if (length + 1 < line.size()) line[length++] = piece[at];
        continue;
      }
      line[length] = '\0';
      length = 0;
      if (!visit(line.data())) return;
    }
  }
}

bool starts_with(const char* text, const char* start) { return std::strncmp(text, start, std::strlen(start)) == 0; }

// Not strtoull, which a newer glibc renames to a symbol that an older one lacks.
__u64 take_hex(const char*& text) {
  __u64 value = 0;
  for (; *text != '-' && *text != ' ' && *text != '\0'; ++text)
    value = value * 16 + (*text & 15) + (*text > '9' ? 9 : 0);
  if (*text != '\0') ++text;
  return value;
}

// From "rw-p OFFSET DEVICE INODE PATH".
RangePart part_of(__u64 address, const char* line) {
  RangePart part{address, kRangeWasSeen | kRangeIsMapped, {}};
  if (std::strlen(line) < 4) return part;
  part.flags |= (line[0] == 'r' ? kRangeIsReadable : 0) | (line[1] == 'w' ? kRangeIsWritable : 0) |
                (line[3] == 's' ? kRangeIsShared : 0);
  const char* path = std::strchr(line, '/');
  if (path == nullptr) return part;
  const bool is_memory =
      starts_with(path, "/dev/shm/") || starts_with(path, "/dev/zero") || starts_with(path, "/dev/hugepages");
  const bool is_device = (starts_with(path, "/dev/") && !is_memory) || starts_with(path, "/dmabuf");
  part.flags |= is_device ? kRangeIsFile | kRangeIsDevice : kRangeIsFile;
  std::strncpy(&part.name[0], std::strrchr(path, '/') + 1, sizeof part.name - 1);
  return part;
}

}  // namespace

RangePart find_unpinnable(const VerbArguments& arguments) {
  const KeepErrno keep;
  if (arguments.fields[0] != static_cast<__u8>(Field::address)) return {};
  const int fd = static_cast<int>(syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC));
  if (fd < 0) return {};
  __u64 next = arguments.values[0];
  const __u64 end = next + std::min(arguments.values[1], ~next);
  RangePart found{};
  each_line(fd, [&](const char* line) {
    const __u64 first = take_hex(line);
    const __u64 last = take_hex(line);
    if (last <= next) return true;
    if (first > next) return false;
    const RangePart part = part_of(next, line);
    const bool is_fine = can_be_pinned(part.flags, arguments.values[2]) != 0;
    if (!is_fine || found.flags == 0 || (part.flags & ~found.flags & kRangeIsFile) != 0) found = part;
    next = is_fine ? last : end;
    return next < end;
  });
  close_fd(fd);
  return next < end ? RangePart{next, kRangeWasSeen, {}} : found;
}

}  // namespace rdmacg::shim
