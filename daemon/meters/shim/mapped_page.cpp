#include "daemon/meters/shim/mapped_page.h"

#include <fcntl.h>
#include <sys/mman.h>

namespace rdmacg::daemon {
namespace {

bool is_memfd(const host::FileIdentity& file) {
  static const auto kSample = host::identify(Fd(memfd_create("sample", MFD_CLOEXEC)).get(), "");
  return kSample && file.filesystem == kSample->filesystem;
}

}  // namespace

int own_descriptors() {
  static Fd folder;
  if (!folder) folder = Fd(::open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC));
  return folder.get();
}

void MappedPage::Unmap::operator()(AccountPage* page) const { munmap(page, kPageBytes); }

Result<MappedPage> MappedPage::open(const host::Process& holder, const std::string& location, std::uint64_t id) {
  // Look before opening: the descriptor could be a FIFO, a device or a file that never answers.
  const Fd path(openat(holder.folder(), location.c_str(), O_PATH | O_CLOEXEC));
  if (!path) return system_failure("rdmacgd cannot open /proc/{}/{}", holder.pid(), location);
  const auto identity = host::identify(path.get(), "");
  if (!identity || !is_memfd(*identity) || identity->inode != id)
    return failure("the process does not hold its account");

  const Fd file(openat(own_descriptors(), std::to_string(path.get()).c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK));
  if (!file) return system_failure("rdmacgd cannot open the account");
  // If the job could shrink the file, reading our mapping would raise SIGBUS.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || lseek(file.get(), 0, SEEK_END) < off_t{kPageBytes}) {
    return failure("the account is not a sealed page");
  }
  void* memory = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return system_failure("rdmacgd cannot map the account");
  MappedPage page(static_cast<AccountPage*>(memory));
  if (page->magic != kPageMagic) return failure("the account has a format that this rdmacgd does not know");
  return page;
}

Result<MappedPage> MappedPage::make_blank() {
  void* memory = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return system_failure("rdmacgd cannot map a page");
  return MappedPage(static_cast<AccountPage*>(memory));
}

}  // namespace rdmacg::daemon
