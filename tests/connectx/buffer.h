// Memory of the guest that the adapter knows by a list of pages.
#pragma once

#include <algorithm>
#include <memory>

#include "tests/connectx/vfio_user.h"

namespace rdmacg::connectx {

struct Buffer {
  const VfioUser* guest = nullptr;
  std::shared_ptr<std::vector<std::uint64_t>> pages;  // null if offsets are the guest's physical addresses
  std::uint64_t log_page = 12;
  std::uint64_t start = 0;

  [[nodiscard]] Buffer from(std::uint64_t offset) const { return {guest, pages, log_page, start + offset}; }

  // Up to the end of its page.
  [[nodiscard]] std::span<std::uint8_t> piece(std::uint64_t offset, std::size_t most) const {
    const std::uint64_t page = (start + offset) >> log_page;
    const std::uint64_t within = start + offset - (page << log_page);
    if (pages && page >= pages->size()) throw Fault("it lies past the last page");
    const std::uint64_t address = pages ? (*pages)[page] & ~0xfffULL : page << log_page;  // without the access bits
    return guest->memory(address + within, std::min<std::uint64_t>(most, (1ULL << log_page) - within));
  }

  void append_to(Bytes& bytes, std::uint64_t offset, std::size_t size) const {
    while (size != 0) {
      const std::span<std::uint8_t> part = piece(offset, size);
      bytes.insert(bytes.end(), part.begin(), part.end());
      offset += part.size();
      size -= part.size();
    }
  }

  void write(std::uint64_t offset, std::span<const std::uint8_t> bytes) const {
    while (!bytes.empty()) {
      const std::span<std::uint8_t> part = piece(offset, bytes.size());
      std::ranges::copy(bytes.first(part.size()), part.begin());
      offset += part.size();
      bytes = bytes.subspan(part.size());
    }
  }
};

inline Buffer buffer_of(const VfioUser& guest, Bits pages, std::uint64_t log_page, std::uint64_t start = 0) {
  return {&guest, std::make_shared<std::vector<std::uint64_t>>(pages.words()), log_page, start};
}

// A queue that the adapter fills. The last bit of an entry tells the reader on which round it was written.
struct Ring {
  Buffer memory;
  std::uint64_t log_size = 0;
  std::uint64_t stride = 64;
  std::uint32_t produced = 0;

  void push(std::span<const std::uint8_t> entry) {
    const std::span<std::uint8_t> slot = memory.piece((produced % (1ULL << log_size) + 1) * stride - 64, 64);
    std::ranges::copy(entry.first(63), slot.begin());
    __atomic_store_n(&slot[63], entry[63] | (produced++ >> log_size & 1), __ATOMIC_RELEASE);
  }
};

}  // namespace rdmacg::connectx
