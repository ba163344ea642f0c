#include "shim/daemon_link.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "shim/patience.h"
#include "shim/runtime_file.h"
#include "shim/sys.h"
#include "shim/turn.h"

namespace rdmacg::shim {
namespace {

// How often a waiting thread looks at the daemon's heartbeat and at its own signals.
constexpr long kSliceNs = 200'000'000;
constexpr long kFirstRetryNs = 10'000'000;

enum class Outage {
  none,
  unreachable,  // Connecting failed. Each request tries once, and waits only if the heartbeat has changed since.
  hopeless,     // Connecting failed for the longest wait, in spite of a heartbeat. Each request tries once.
  silent,       // A request went unanswered. Nothing is sent until its connection becomes readable.
};

// Only the thread whose Turn it is may touch this.
struct Link {
  int fd = -1;
  int owner = 0;
  std::uint64_t cookie = 0;
  Outage outage = Outage::none;
  Heartbeat heartbeat_at_outage = kNoHeartbeat;

  // A thread gives up its turn to handle a signal, and may never come back. Requests are numbered so
  // that the next thread can take that reply out of the way, and park it for its owner.
  std::uint64_t last_sent = 0;
  bool reply_due = false;
  std::uint64_t parked_for = 0;
  std::array<char, sizeof(Reply)> parked{};
};

constinit Link the_link;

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
  forget_if_closed();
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
  the_link.reply_due = false;
  the_link.fd = fd;
  return 0;
}

bool send_request(const Request& request, std::string_view text, int passed_fd) {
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
  return syscall(SYS_sendmsg, the_link.fd, &message, MSG_NOSIGNAL) >= 0;
}

bool readable_within(long nanoseconds) { return ready_within(the_link.fd, POLLIN, nanoseconds); }

// False if the daemon has hung up.
bool receive(void* reply) {
  const auto read = [&] { return syscall(SYS_recvfrom, the_link.fd, reply, sizeof(Reply), 0, nullptr, nullptr); };
  long size = read();
  if (size < 0 && errno == ECONNRESET) size = read();  // the reset is reported ahead of a last reply
  return size == sizeof(Reply);
}

bool has_flag(const char* name) {
  const KeepErrno keep;
  const sockaddr_un flag = runtime_file(name);
  return syscall(SYS_faccessat, AT_FDCWD, flag.sun_path, F_OK) == 0;
}

bool is_in_run() { return secure_getenv(kRunVariable) != nullptr; }

// One request and the wait for its reply, in steps that each take a slice at most.
class Exchange {
 public:
  static constexpr int kNotYet = -1;

  Exchange(const Request& request, std::string_view text, Reply& reply, Meanwhile meanwhile)
      : request_(request), text_(text), reply_(reply), meanwhile_(meanwhile) {}

  // Returns kNotYet, or as ask_daemon() does.
  int step(int pid) {
    if (number_ != 0 && the_link.parked_for == number_) {
      std::memcpy(static_cast<void*>(&reply_), the_link.parked.data(), sizeof reply_);
      return 0;
    }
    if (the_link.outage == Outage::silent) {
      forget_if_closed();
      if (the_link.fd >= 0 && !readable_within(0)) return ETIMEDOUT;
      disconnect();
      the_link.outage = Outage::unreachable;
    }
    if (const int error = ensure_connected(pid)) return pause_or_give_up(error);
    if (!the_link.reply_due) {
      // A failure to send shows when we read, and a daemon that turns us away leaves its reason there.
      send_request(request_, text_, -1);
      number_ = ++the_link.last_sent;
      the_link.reply_due = true;
      if (const auto call = std::exchange(meanwhile_.call, nullptr)) call(meanwhile_.argument);
    }
    if (readable_within(kSliceNs)) return take_reply();
    if (patience_.lasts()) return kNotYet;
    forget_if_closed();
    send_request({.type = RequestType::gave_up}, {}, -1);
    the_link.outage = Outage::silent;
    the_link.heartbeat_at_outage = read_heartbeat();
    return ETIMEDOUT;
  }

 private:
  int take_reply() {
    const bool is_ours = the_link.last_sent == number_;
    if (!is_ours) the_link.parked_for = 0;
    if (!receive(is_ours ? static_cast<void*>(&reply_) : the_link.parked.data())) {
      disconnect();
      return pause_or_give_up(ECONNREFUSED);
    }
    the_link.reply_due = false;
    the_link.outage = Outage::none;
    if (!is_ours) the_link.parked_for = the_link.last_sent;
    return is_ours ? 0 : kNotYet;
  }

  int pause_or_give_up(int error) {
    // A socket that nobody serves means a restart, a full backlog a busy daemon, and a heartbeat without
    // a socket a daemon that is starting.
    const bool has_socket = error == ECONNREFUSED || error == EAGAIN;
    const Heartbeat heartbeat = read_heartbeat();
    const bool may_return = has_socket || (error == ENOENT && heartbeat != kNoHeartbeat);
    if (may_return && the_link.outage == Outage::unreachable && heartbeat != the_link.heartbeat_at_outage) {
      the_link.outage = Outage::none;
    }
    if (may_return && the_link.outage == Outage::none && !has_flag(kDisabledFlag) && patience_.lasts()) {
      const timespec pause{0, std::exchange(retry_ns_, std::min(2 * retry_ns_, kSliceNs))};
      syscall(SYS_nanosleep, &pause, nullptr);
      return kNotYet;
    }
    if (the_link.outage != Outage::hopeless) {
      the_link.outage = patience_.has_waited_longest() ? Outage::hopeless : Outage::unreachable;
    }
    the_link.heartbeat_at_outage = heartbeat;
    return has_socket ? ETIMEDOUT : error;
  }

  const Request& request_;
  std::string_view text_;
  Reply& reply_;
  Meanwhile meanwhile_;
  std::uint64_t number_ = 0;
  long retry_ns_ = kFirstRetryNs;
  Patience patience_;
};

}  // namespace

int ask_daemon(const Request& request, Reply& reply, std::string_view text, Meanwhile meanwhile) {
  const KeepErrno keep;
  Exchange exchange(request, text, reply, meanwhile);
  int result = Exchange::kNotYet;
  while (result == Exchange::kNotYet) {
    const Turn turn;
    do {
      result = exchange.step(turn.pid());
    } while (result == Exchange::kNotYet && !turn.holds_back_a_signal());
  }
  reply.line.back() = '\0';
  return result;
}

void tell_daemon(const Request& request, int fd) {
  const KeepErrno keep;
  const Turn turn;
  if (the_link.outage != Outage::none || ensure_connected(turn.pid()) != 0) return;
  // The kernel limits how many descriptors a user has in flight. The daemon still expects the message.
  if (!send_request(request, {}, fd) && errno == ETOOMANYREFS) send_request(request, {}, -1);
}

bool deny_on_loss() { return has_flag(kDenyFlag) || (is_in_run() && has_flag(kDenyRunsFlag)); }

bool is_left_to_kernel() { return !is_in_run() && has_flag(kKernelMeterFlag); }

}  // namespace rdmacg::shim
