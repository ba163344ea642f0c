#include "shim/daemon_link.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;
constexpr std::int64_t kPatienceNs = 2 * kSecondNs;
constexpr timespec kRetryPause{0, 10'000'000};

enum class Outage {
  none,
  unreachable,  // nothing listens: try once per request, without waiting for it to appear
  silent,       // a request is unanswered: the connection stays open and stirs when the daemon does
};

struct Link {
  std::atomic<int> locked_by{0};  // a process id, so that a forked child can tell a lock is not its own
  int fd = -1;
  int owner = 0;
  std::uint64_t cookie = 0;
  Outage outage = Outage::none;
};

constinit Link the_link;

// One thread talks at a time. Signals wait, so no handler can re-enter or jump out with the lock held.
class Turn {
 public:
  Turn() {
    for (int holder = 0;;) {
      if (the_link.locked_by.compare_exchange_strong(holder, pid_)) return;
      if (holder != pid_) continue;
      syscall(SYS_futex, &the_link.locked_by, FUTEX_WAIT_PRIVATE, pid_, nullptr);
      holder = 0;
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    the_link.locked_by.store(0);
    syscall(SYS_futex, &the_link.locked_by, FUTEX_WAKE_PRIVATE, 1);
  }

  [[nodiscard]] int pid() const { return pid_; }

 private:
  KeepErrno keep_;
  BlockSignals blocked_{~std::uint64_t{0}};
  int pid_ = static_cast<int>(syscall(SYS_getpid));
};

std::int64_t now_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecondNs + now.tv_nsec;
}

// Empty if the path does not fit.
sockaddr_un runtime_file(const char* name) {
  sockaddr_un address{};
  const int length = std::snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", runtime_dir(), name);
  if (length >= static_cast<int>(sizeof address.sun_path)) return {};
  address.sun_family = AF_UNIX;
  return address;
}

std::uint64_t cookie_of(int fd) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

// The program may have closed our descriptor, and may now use its number for a file of its own.
void forget_if_closed() {
  if (the_link.fd >= 0 && cookie_of(the_link.fd) != the_link.cookie) the_link.fd = -1;
}

void disconnect() {
  forget_if_closed();
  if (the_link.fd >= 0) close_fd(the_link.fd);
  the_link.fd = -1;
}

// Returns 0 or an errno. A forked child connects anew, since the daemon knows a peer by its process.
int ensure_connected(int pid) {
  if (the_link.fd >= 0 && the_link.owner == pid) return 0;
  disconnect();
  const int fd = above_stdio(syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd < 0) return errno;
  const sockaddr_un address = runtime_file(kShimSocket);
  if (syscall(SYS_connect, fd, &address, sizeof address) != 0) {
    const int error = errno;
    close_fd(fd);
    return error;
  }
  the_link.cookie = cookie_of(fd);
  the_link.owner = pid;
  the_link.fd = fd;
  return 0;
}

void send_request(const Request& request, std::string_view text, int passed_fd) {
  std::array<iovec, 2> parts{iovec{const_cast<Request*>(&request), sizeof request},
                             iovec{const_cast<char*>(text.data()), text.size()}};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof passed_fd)> control{};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  if (passed_fd >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof passed_fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &passed_fd, sizeof passed_fd);
  }
  // A failure shows when we read, and a daemon that turns us away leaves its reason there.
  syscall(SYS_sendmsg, the_link.fd, &message, MSG_NOSIGNAL);
}

bool stirs_before(std::int64_t deadline_ns) {
  for (;;) {
    const std::int64_t left = std::max<std::int64_t>(deadline_ns - now_ns(), 0);
    timespec timeout{left / kSecondNs, left % kSecondNs};
    pollfd watched{the_link.fd, POLLIN, 0};
    const long ready = syscall(SYS_ppoll, &watched, 1L, &timeout, nullptr, kSignalSetBytes);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

bool receive(Reply& reply) {
  const auto read = [&] { return syscall(SYS_recvfrom, the_link.fd, &reply, sizeof reply, 0, nullptr, nullptr); };
  long size = read();
  if (size < 0 && errno == ECONNRESET) size = read();  // the reset is reported ahead of a last reply
  reply.line.back() = '\0';
  return size == sizeof reply;
}

}  // namespace

bool ask_daemon(const Request& request, Reply& reply, std::string_view text) {
  const Turn turn;
  forget_if_closed();
  if (the_link.outage == Outage::silent) {
    if (the_link.fd >= 0 && !stirs_before(0)) return false;
    disconnect();
    the_link.outage = Outage::unreachable;
  }

  for (const std::int64_t deadline = now_ns() + kPatienceNs;;) {
    const int error = ensure_connected(turn.pid());
    if (error == 0) {
      send_request(request, text, -1);
      if (!stirs_before(deadline)) {
        send_request({.type = RequestType::gave_up}, {}, -1);
        the_link.outage = Outage::silent;
        return false;
      }
      if (receive(reply)) {
        the_link.outage = Outage::none;
        return true;
      }
      disconnect();
    }
    // A socket that nobody serves means a restart. Where there is none, no daemon has ever run.
    const bool may_return = error == 0 || error == ECONNREFUSED || error == EAGAIN;
    if (!may_return || the_link.outage != Outage::none || now_ns() >= deadline) {
      the_link.outage = Outage::unreachable;
      return false;
    }
    syscall(SYS_nanosleep, &kRetryPause, nullptr);
  }
}

void tell_daemon(const Request& request, int fd) {
  const Turn turn;
  forget_if_closed();
  if (the_link.outage == Outage::none && ensure_connected(turn.pid()) == 0) send_request(request, {}, fd);
}

bool deny_on_loss() {
  const KeepErrno keep;
  const sockaddr_un flag = runtime_file(kDenyFlag);
  return syscall(SYS_faccessat, AT_FDCWD, flag.sun_path, F_OK) == 0;
}

}  // namespace rdmacg::shim
