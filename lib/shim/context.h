// A device context as one process knows it: its descriptor, its account, and what each handle was charged.
#pragma once

#include <sys/types.h>

#include <bit>

#include "protocol/shim_message.h"
#include "shim/sys.h"

namespace rdmacg::shim {

// An entry of the handle table. All zero is a free handle.
struct Record {
  std::uint64_t live : 1;
  std::uint64_t on_demand : 1;
  std::uint64_t kind_index : 5;
  std::uint64_t bytes : 57;

  [[nodiscard]] Resource kind() const { return static_cast<Resource>(kind_index % kResourceSlots); }
  [[nodiscard]] Count pinned() const { return on_demand != 0 ? 0 : bytes; }
};

// A descriptor that is open on a device node.
struct DeviceFile {
  int fd = -1;
  FileId node;
  dev_t number = 0;

  static DeviceFile of(int fd) {
    const FileStatus status = status_of(fd);
    return {fd, FileId::of(status), status.st_rdev};
  }
};

class Context {
 public:
  // Makes the account and tags the context. False if the process may not have another file.
  [[nodiscard]] bool open(const DeviceFile& device, std::uint32_t driver_id);
  // A second call does nothing.
  void close();

  // Keeps the account, which a daemon can then find only by its mapping.
  void close_account_descriptor();

  [[nodiscard]] int fd() const { return device_.fd; }
  [[nodiscard]] bool descriptor_is_on_device() const { return FileId::of(status_of(fd())) == device_.node; }

  // Whether the kernel has dropped the tag. Only a descriptor on the same device node can show it.
  [[nodiscard]] bool has_lost_tag(const DeviceFile& witness) const;

  // Takes note of the daemon's answer to `open`: it knows of so many contexts on this device.
  void note_neighbours(Count contexts) const;

  [[nodiscard]] AccountPage& page() const { return *page_; }
  [[nodiscard]] Counters& counters() const { return page_->counters; }
  [[nodiscard]] Request request(RequestType type) const;

  // Null if the table has no room for the handle.
  [[nodiscard]] std::atomic<Record>* record(std::uint32_t handle) {
    if (handle >= max_handles_) return nullptr;
    const std::size_t offset = kHandleTableOffset + std::size_t{handle} * sizeof(Record);
    const auto level = static_cast<std::size_t>(std::bit_width(offset / kFirstViewBytes) + 1) / 2;
    char* view = views_[level].load(std::memory_order_acquire);
    if (view == nullptr) view = map_view(level);
    return view == nullptr ? nullptr : reinterpret_cast<std::atomic<Record>*>(view + offset);
  }

  // The daemon has this account, as far as we know.
  std::atomic<bool> enrolled{false};
  // The kernel has made the context, so a close notifier can be made from it.
  bool established = false;
  // One that has ended, until this one is kept or discarded. Closing it fits in the wait for the daemon.
  Context* predecessor = nullptr;

 private:
  // The file is sparse. Each view maps four times as much of it as the one before, when first
  // needed, so that address space and mlockall() pay only for the handles in use.
  static constexpr std::size_t kFirstViewBytes = 16384;
  static constexpr std::size_t kViews = 8;
  static constexpr std::size_t view_bytes(std::size_t level) { return kFirstViewBytes << (2 * level); }

  [[gnu::cold, gnu::noinline]] char* map_view(std::size_t level);

  // The program may have closed the descriptor, and may now use its number for a file of its own.
  [[nodiscard]] bool has_account_descriptor() const {
    return account_fd_ >= 0 && FileId::of(status_of(account_fd_)) == account_;
  }

  AccountPage* page_ = nullptr;
  std::size_t max_handles_ = 0;
  std::array<std::atomic<char*>, kViews> views_{};
  int account_fd_ = -1;
  FileId account_;  // its inode number is the account's id
  DeviceFile device_;
};

static_assert(std::atomic<Record>::is_always_lock_free);

}  // namespace rdmacg::shim
