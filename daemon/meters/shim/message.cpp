#include "daemon/meters/shim/message.h"

#include <sys/socket.h>

#include "daemon/io/worker.h"

namespace rdmacg::daemon {
namespace {

// The kernel's most for one message. It would close, on this thread, any that we had no room for.
constexpr std::size_t kMaxPassed = 253;

std::vector<Fd> passed_descriptors(msghdr& header) {
  std::vector<Fd> passed;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      passed.emplace_back(fd);
    }
  }
  return passed;
}

}  // namespace

Result<std::optional<Message>> receive_message(int socket) {
  Message message;
  std::array<char, kMaxRequestBytes - sizeof(Request)> text;
  std::array parts{iovec{&message.request, sizeof(Request)}, iovec{text.data(), text.size()}};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxPassed * sizeof(int))> control;
  msghdr header{.msg_iov = parts.data(),
                .msg_iovlen = parts.size(),
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  const ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A client that closed with a reply unread is reported ahead of what it sent before.
  if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) return std::nullopt;
  if (size < 0) return system_failure("cannot receive");

  std::vector<Fd> passed = passed_descriptors(header);
  const Request& request = message.request;
  const bool well_formed = size >= ssize_t{sizeof(Request)} && (header.msg_flags & MSG_TRUNC) == 0 &&
                           request.protocol == kShimProtocol && request.type >= RequestType::open &&
                           request.type <= RequestType::headroom &&
                           passed.size() <= (request.type == RequestType::opened ? 1 : 0);
  if (!well_formed) {
    if (!passed.empty()) close_without_waiting(std::move(passed));
    return failure("not a request");
  }
  message.text.assign(text.data(), static_cast<std::size_t>(size) - sizeof(Request));
  if (!passed.empty()) message.close_notifier = std::move(passed.front());
  return message;
}

std::optional<RequestType> next_request_type(int socket) {
  Request request;
  if (recv(socket, &request, sizeof request, MSG_PEEK | MSG_DONTWAIT) != sizeof request) return std::nullopt;
  return request.type;
}

}  // namespace rdmacg::daemon
