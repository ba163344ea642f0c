// One device context's shared memory: its counters, and what each of its handles was charged.
#pragma once

#include <sys/types.h>

#include <bit>

#include "protocol/shim_message.h"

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

class Account {
 public:
  // Makes the memory and tags the context. False if the process may not have another file.
  [[nodiscard]] bool open(int context_fd, std::uint32_t driver_id);
  void close();

  // Whether the kernel has ended the context. `device_fd` is any open uverbs device.
  [[nodiscard]] bool has_ended(int device_fd) const;

  [[nodiscard]] AccountPage& page() const { return *page_; }
  [[nodiscard]] Counters& counters() const { return page_->counters; }
  [[nodiscard]] Counter& counter(Resource resource) const { return page_->counters.of[resource]; }
  [[nodiscard]] Request request(RequestType type) const;

  // Null if the table has no room for the handle.
  [[nodiscard]] std::atomic<Record>* record(std::uint32_t handle) {
    const std::size_t offset = kPageBytes + std::size_t{handle} * sizeof(Record);
    if (offset >= file_bytes_) return nullptr;
    const auto level = static_cast<std::size_t>(std::bit_width(offset / kFirstViewBytes) + 1) / 2;
    char* view = views_[level].load(std::memory_order_acquire);
    if (view == nullptr) view = map_view(level);
    return view == nullptr ? nullptr : reinterpret_cast<std::atomic<Record>*>(view + offset);
  }

  // The daemon has this account, as far as we know.
  std::atomic<bool> enrolled{false};
  // The kernel's side exists, so it can give the daemon a lifeline.
  bool established = false;

 private:
  // The file is sparse. Each view maps four times as much of it as the one before, when first
  // needed, so that address space and mlockall() pay only for the handles in use.
  static constexpr std::size_t kFirstViewBytes = 16384;
  static constexpr std::size_t kViews = 8;
  static constexpr std::size_t view_bytes(std::size_t level) { return kFirstViewBytes << (2 * level); }

  [[gnu::cold, gnu::noinline]] char* map_view(std::size_t level);

  AccountPage* page_ = nullptr;
  std::size_t file_bytes_ = 0;
  std::array<std::atomic<char*>, kViews> views_{};
  int page_fd_ = -1;
  int context_fd_ = -1;
  dev_t page_device_ = 0;
  ino_t id_ = 0;
  dev_t node_device_ = 0;
  ino_t node_inode_ = 0;
};

static_assert(std::atomic<Record>::is_always_lock_free);

}  // namespace rdmacg::shim
