#include "tests/connectx/vfio_user.h"

#include <linux/vfio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <system_error>
#include <utility>

namespace rdmacg::connectx {
namespace {

enum Message { kVersion = 1, kMap, kUnmap, kDeviceInfo, kRegionInfo, kIrqInfo = 7, kSetIrqs, kReadBytes, kWriteBytes };

struct Header {
  std::uint16_t id;
  std::uint16_t command;
  std::uint32_t size;
  std::uint32_t flags;
  std::uint32_t error;
};

struct Access {
  std::uint64_t offset;
  std::uint32_t region;
  std::uint32_t count;
};

template <typename T>
T& as(Bytes& body) {
  body.resize(std::max(body.size(), sizeof(T)));
  return *reinterpret_cast<T*>(body.data());
}

template <typename T>
void replace(Bytes& body, const T& reply) {
  body.clear();
  as<T>(body) = reply;
}

}  // namespace

VfioUser::VfioUser(const std::string& path) : fd_(socket(AF_UNIX, SOCK_STREAM, 0)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(&address.sun_path[0], sizeof address.sun_path - 1);
  if (bind(fd_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 || listen(fd_, 1) != 0)
    throw std::system_error(errno, std::generic_category(), path);
}

bool VfioUser::serve() {
  if (!std::exchange(is_connected_, true)) return close(std::exchange(fd_, accept(fd_, nullptr, nullptr))) == 0;
  Header header{};
  iovec part{&header, sizeof header};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kVectors * sizeof(int))> control{};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  if (recvmsg(fd_, &message, MSG_WAITALL) != sizeof header) return false;
  Bytes body(header.size - sizeof header);
  if (!body.empty() && recv(fd_, body.data(), body.size(), MSG_WAITALL) <= 0) return false;
  std::vector<int> fds;
  if (cmsghdr* rights = CMSG_FIRSTHDR(&message)) {
    fds.resize((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(fds.data(), CMSG_DATA(rights), fds.size() * sizeof(int));
  }
  answer(header.command, body, fds);

  constexpr std::uint32_t kIsReply = 1;
  constexpr std::uint32_t kWantsNoReply = 0x10;
  if ((header.flags & kWantsNoReply) != 0) return true;
  header = {header.id, header.command, static_cast<std::uint32_t>(sizeof header + body.size()), kIsReply};
  std::array parts{part, iovec{body.data(), body.size()}};
  const msghdr reply{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return sendmsg(fd_, &reply, MSG_NOSIGNAL) > 0;
}

// The reply takes the place of the request.
void VfioUser::answer(std::uint16_t command, Bytes& body, const std::vector<int>& fds) {
  switch (command) {
    case kVersion: {
      const std::string capabilities = R"({"capabilities":{"max_msg_fds":16}})";
      body.resize(4);
      body.insert(body.end(), capabilities.c_str(), capabilities.c_str() + capabilities.size() + 1);
      return;
    }
    case kMap:
      return map_memory(body, fds);
    case kUnmap:
      return unmap_memory(body);
    case kDeviceInfo:
      return replace(body, std::array<std::uint32_t, 4>{16, VFIO_DEVICE_FLAGS_PCI, 9, VFIO_PCI_NUM_IRQS});
    case kRegionInfo: {
      const std::uint32_t index = as<vfio_region_info>(body).index;
      const std::uint64_t size = regions.at(index).size;
      const std::uint32_t flags = size == 0 ? 0 : VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
      return replace(body, vfio_region_info{sizeof(vfio_region_info), flags, index, 0, size, 0});
    }
    case kIrqInfo: {
      const std::uint32_t index = as<vfio_irq_info>(body).index;
      const std::uint32_t count = index == VFIO_PCI_MSIX_IRQ_INDEX ? kVectors : 0;
      return replace(body, vfio_irq_info{sizeof(vfio_irq_info), VFIO_IRQ_INFO_EVENTFD, index, count});
    }
    case kSetIrqs: {
      const auto [size, flags, index, start, count] = as<std::array<std::uint32_t, 5>>(body);
      for (std::uint32_t each = 0; index == VFIO_PCI_MSIX_IRQ_INDEX && each < fds.size(); ++each) {
        if (const int old = std::exchange(vectors_[start + each], fds[each]); old != 0) close(old);
      }
      return body.clear();
    }
    case kReadBytes:
    case kWriteBytes:
      return access(body, command == kWriteBytes);
    default:
      return body.clear();
  }
}

void VfioUser::map_memory(Bytes& body, const std::vector<int>& fds) {
  const auto [flags, offset, address, size] = as<std::array<std::uint64_t, 4>>(body);
  for (const int fd : fds) {
    void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
    if (mapped != MAP_FAILED) ranges_[address] = {static_cast<std::uint8_t*>(mapped), size};
    close(fd);
  }
  body.clear();
}

void VfioUser::unmap_memory(Bytes& body) {
  const auto [flags, address, size] = as<std::array<std::uint64_t, 3>>(body);
  for (auto each = ranges_.lower_bound(address); each != ranges_.end() && each->first - address < size;) {
    munmap(each->second.data(), each->second.size());
    each = ranges_.erase(each);
  }
}

void VfioUser::access(Bytes& body, bool is_write) {
  const Access asked = as<Access>(body);
  body.resize(sizeof asked + asked.count);
  const Region& region = regions.at(asked.region);
  const auto& act = is_write ? region.write : region.read;
  try {
    if (act && asked.offset + asked.count <= region.size) act(asked.offset, std::span(body).subspan(sizeof asked));
  } catch (const Fault& fault) {
    std::cerr << "connectx: at " << asked.offset << ": " << fault.what() << '\n';
  }
  if (is_write) body.resize(sizeof asked);
}

std::span<std::uint8_t> VfioUser::memory(std::uint64_t address, std::size_t size) const {
  auto range = ranges_.upper_bound(address);
  if (range == ranges_.begin()) throw Fault("the guest has no memory there");
  const auto& [start, bytes] = *--range;
  if (address - start + size > bytes.size()) throw Fault("the guest has no memory there");
  return bytes.subspan(address - start, size);
}

void VfioUser::interrupt(std::uint32_t vector) const {
  if (vectors_.contains(vector)) eventfd_write(vectors_.at(vector), 1);
}

}  // namespace rdmacg::connectx
