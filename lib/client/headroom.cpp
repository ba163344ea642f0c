#include <cerrno>
#include <cstring>

#include "client/rdmacg.h"
#include "shim/daemon_link.h"

int rdmacg_headroom(const char* device, const char* resource, uint64_t* count) {
  using namespace rdmacg;
  if (device == nullptr || resource == nullptr || count == nullptr) return -EINVAL;
  const std::optional<Resource> known = resource_named(resource);
  if (!known) return -EINVAL;
  const std::size_t name_bytes = std::strlen(device) + 1;
  if (name_bytes > kMaxDeviceName) return -ENODEV;

  std::array<char, kMaxDeviceName + kMaxRunChain> text{};
  std::memcpy(text.data(), device, name_bytes);
  if (const char* chain = secure_getenv(kRunVariable)) std::strncpy(&text[name_bytes], chain, kMaxRunChain - 1);
  const Request request{.type = RequestType::headroom, .resource = static_cast<std::uint32_t>(*known)};
  Reply reply;
  if (shim::ask_daemon(request, reply, {text.data(), name_bytes + std::strlen(&text[name_bytes])}) != 0)
    return -ECONNREFUSED;
  if (reply.verdict != Verdict::ok) return reply.verdict == Verdict::unknown ? -ENODEV : -ECONNREFUSED;
  *count = reply.value;
  return 0;
}
