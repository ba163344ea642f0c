#include "shim/account.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

// Growing a file past `ulimit -f` would raise SIGXFSZ.
std::size_t allowed_file_bytes(std::size_t wanted) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  return std::min<std::size_t>(wanted, limit.rlim_cur) / sizeof(Record) * sizeof(Record);
}

// A lock that belongs to the open file lasts exactly as long as the context does, through dup,
// fork and leftover mappings, and tells a restarted daemon which page the context belongs to.
struct flock tag(short type, ino_t id) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(id), .l_len = 1, .l_pid = 0};
}

char* as_mapping(long result) { return result == -1 ? nullptr : reinterpret_cast<char*>(result); }

}  // namespace

bool Account::open(int context_fd, std::uint32_t driver_id) {
  file_bytes_ = allowed_file_bytes(view_bytes(kViews - 1));
  if (file_bytes_ < kPageBytes) return false;
  page_fd_ = above_stdio(syscall(SYS_memfd_create, kPageName, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (page_fd_ < 0) return false;
  char* view = nullptr;
  if (syscall(SYS_ftruncate, page_fd_, file_bytes_) == 0 &&
      syscall(SYS_fcntl, page_fd_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    view = as_mapping(
        syscall(SYS_mmap, nullptr, view_bytes(0), long{PROT_READ | PROT_WRITE}, long{MAP_SHARED}, long{page_fd_}, 0L));
  }
  if (view == nullptr) {
    close_fd(page_fd_);
    return false;
  }
  views_[0] = view;
  page_ = reinterpret_cast<AccountPage*>(view);
  enrolled = false;
  established = false;
  context_fd_ = context_fd;
  const FileStatus file = status_of(page_fd_);
  page_device_ = file.st_dev;
  id_ = file.st_ino;
  const FileStatus node = status_of(context_fd);
  node_device_ = node.st_dev;
  node_inode_ = node.st_ino;

  syscall(SYS_getrandom, &page_->secret, sizeof page_->secret, GRND_NONBLOCK);
  const struct flock lock = tag(F_RDLCK, id_);
  page_->tagged = syscall(SYS_fcntl, context_fd, F_OFD_SETLK, &lock) == 0 ? 1 : 0;
  page_->context_fd = context_fd;
  if (const char* chain = secure_getenv(kRunVariable)) std::strncpy(page_->run_chain.data(), chain, kMaxRunChain - 1);
  std::strncpy(page_->runtime_dir.data(), runtime_dir(), page_->runtime_dir.size() - 1);
  page_->driver_id = driver_id;
  page_->device = node.st_rdev;
  page_->magic = kPageMagic;
  return true;
}

void Account::close() {
  const FileStatus file = status_of(page_fd_);
  if (file.st_dev == page_device_ && file.st_ino == id_) close_fd(page_fd_);
  for (std::size_t level = 0; level < kViews; ++level) {
    if (char* view = views_[level].exchange(nullptr)) syscall(SYS_munmap, view, view_bytes(level));
  }
  page_ = nullptr;
}

bool Account::has_ended(int device_fd) const {
  const FileStatus node = status_of(device_fd);
  if (page_->tagged == 0 || node.st_dev != node_device_ || node.st_ino != node_inode_) return false;
  struct flock lock = tag(F_WRLCK, id_);
  return syscall(SYS_fcntl, device_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

Request Account::request(RequestType type) const {
  return {.type = type, .account = id_, .secret = page_->secret, .page_fd = page_fd_, .context_fd = context_fd_};
}

// With an old size of zero, mremap makes a second mapping of the same file and needs no descriptor.
char* Account::map_view(std::size_t level) {
  const KeepErrno keep;
  char* view = as_mapping(syscall(SYS_mremap, page_, 0L, view_bytes(level), long{MREMAP_MAYMOVE}));
  char* winner = nullptr;
  if (view == nullptr || views_[level].compare_exchange_strong(winner, view)) return view;
  syscall(SYS_munmap, view, view_bytes(level));
  return winner;
}

}  // namespace rdmacg::shim
