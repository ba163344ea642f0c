#include "shim/context.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace rdmacg::shim {
namespace {

// Growing a file past `ulimit -f` would raise SIGXFSZ.
std::size_t allowed_file_bytes(std::size_t wanted) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  return std::min<std::size_t>(wanted, limit.rlim_cur);
}

// The tag is a lock on the device node, at the byte with the account's id. It belongs to the open file,
// so it lasts as long as the context does, through dup, fork and leftover mappings.
struct flock tag(short type, ino_t id) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(id), .l_len = 1, .l_pid = 0};
}

// The kernel walks all of a node's locks to add or drop one: 8,000 tags cost over a second of CPU time.
// So a process that has been told of a crowd on a device opens its further contexts there without tags.
constexpr Count kCrowd = 1024;
constinit std::atomic<dev_t> crowded_device{0};

char* as_mapping(long result) { return result == -1 ? nullptr : reinterpret_cast<char*>(result); }

char* map_shared(int fd, std::size_t bytes) {
  return as_mapping(syscall(SYS_mmap, nullptr, bytes, long{PROT_READ | PROT_WRITE}, long{MAP_SHARED}, long{fd}, 0L));
}

}  // namespace

bool Context::open(const DeviceFile& device, std::uint32_t driver_id) {
  const std::size_t file_bytes = allowed_file_bytes(view_bytes(kViews - 1));
  if (file_bytes < kPageBytes) return false;
  max_handles_ = (file_bytes - kPageBytes) / sizeof(Record);
  account_fd_ = above_stdio(syscall(SYS_memfd_create, kPageName, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (account_fd_ < 0) return false;
  const bool sealed = syscall(SYS_ftruncate, account_fd_, file_bytes) == 0 &&
                      syscall(SYS_fcntl, account_fd_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  char* view = sealed ? map_shared(account_fd_, view_bytes(0)) : nullptr;
  if (view == nullptr) {
    close_fd(account_fd_);
    return false;
  }
  views_[0] = view;
  page_ = reinterpret_cast<AccountPage*>(view);
  account_ = FileId::of(status_of(account_fd_));
  device_ = device;

  page_->context_fd = device.fd;
  syscall(SYS_getrandom, &page_->secret, sizeof page_->secret, GRND_NONBLOCK);
  const struct flock lock = tag(F_RDLCK, account_.inode);
  page_->tagged = device.number != crowded_device && syscall(SYS_fcntl, device.fd, F_OFD_SETLK, &lock) == 0 ? 1 : 0;
  if (const char* chain = secure_getenv(kRunVariable)) std::strncpy(page_->run_chain.data(), chain, kMaxRunChain - 1);
  std::strncpy(page_->runtime_dir.data(), runtime_dir(), page_->runtime_dir.size() - 1);
  page_->driver_id = driver_id;
  page_->device = device.number;
  page_->magic = kPageMagic;
  return true;
}

void Context::close_account_descriptor() {
  if (has_account_descriptor()) close_fd(account_fd_);
  account_fd_ = -1;
}

void Context::close() {
  close_account_descriptor();
  for (std::size_t level = 0; level < kViews; ++level) {
    if (char* view = views_[level].exchange(nullptr)) syscall(SYS_munmap, view, view_bytes(level));
  }
  page_ = nullptr;
}

bool Context::has_lost_tag(const DeviceFile& witness) const {
  if (page_->tagged == 0 || witness.node != device_.node) return false;
  struct flock lock = tag(F_WRLCK, account_.inode);
  return syscall(SYS_fcntl, witness.fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void Context::note_neighbours(Count contexts) const {
  if (contexts >= kCrowd) {
    crowded_device = device_.number;
  } else if (crowded_device == device_.number) {
    crowded_device = 0;
  }
}

Request Context::request(RequestType type) const {
  return {.type = type, .account = account_.inode, .secret = page_->secret, .page_fd = account_fd_, .context_fd = fd()};
}

char* Context::map_view(std::size_t level) {
  const KeepErrno keep;
  // With an old size of zero, mremap maps the same file again and needs no descriptor. Valgrind lacks that form.
  char* view = has_account_descriptor()
                   ? map_shared(account_fd_, view_bytes(level))
                   : as_mapping(syscall(SYS_mremap, page_, 0L, view_bytes(level), long{MREMAP_MAYMOVE}));
  char* winner = nullptr;
  if (view == nullptr || views_[level].compare_exchange_strong(winner, view)) return view;
  syscall(SYS_munmap, view, view_bytes(level));
  return winner;
}

}  // namespace rdmacg::shim
