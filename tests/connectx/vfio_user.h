// One PCI device, served to QEMU over a socket. Debian does not package libvfio-user.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>

#include "tests/connectx/bits.h"

namespace rdmacg::connectx {

inline constexpr std::uint32_t kVectors = 16;

class VfioUser {
 public:
  struct Region {
    std::uint64_t size = 0;
    std::function<void(std::uint64_t offset, std::span<std::uint8_t> into)> read;
    std::function<void(std::uint64_t offset, std::span<std::uint8_t> from)> write;
  };

  explicit VfioUser(const std::string& path);

  // By VFIO's numbers: the BARs, and later the configuration space.
  std::array<Region, 9> regions;

  [[nodiscard]] int fd() const { return fd_; }
  // For when fd() is readable. False once QEMU has gone.
  bool serve();

  // Of the guest.
  [[nodiscard]] std::span<std::uint8_t> memory(std::uint64_t address, std::size_t size) const;
  void interrupt(std::uint32_t vector) const;

 private:
  void answer(std::uint16_t command, Bytes& body, const std::vector<int>& fds);
  void map_memory(Bytes& body, const std::vector<int>& fds);
  void unmap_memory(Bytes& body);
  void access(Bytes& body, bool is_write);

  int fd_;
  bool is_connected_ = false;
  std::map<std::uint64_t, std::span<std::uint8_t>> ranges_;
  std::map<std::uint32_t, int> vectors_;
};

}  // namespace rdmacg::connectx
