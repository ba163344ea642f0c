#include "daemon/io/listener.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "base/unix_socket.h"
#include "daemon/io/log.h"
#include "daemon/io/worker.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

Clock::duration cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Unread messages can carry descriptors, which closing the socket closes too.
void close_connection(Fd fd) {
  shutdown(fd.get(), SHUT_RD);
  char byte = 0;
  msghdr message{};
  iovec part{&byte, 1};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  if (recvmsg(fd.get(), &message, MSG_PEEK | MSG_DONTWAIT) > 0 || (message.msg_flags & MSG_CTRUNC) != 0) {
    close_without_waiting(std::move(fd));
  }
}

}  // namespace

Result<Fd> listen_on(const std::string& path, int type) {
  for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + sd_listen_fds(0); ++fd) {
    if (sd_is_socket_unix(fd, type, 1, path.c_str(), 0) > 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0) return Fd(fd);
  }
  // The name never goes missing, which would tell a job that no daemon is worth waiting for.
  const std::string draft = path + "~";
  const auto address = unix_address(draft);
  if (!address) return failure("{}", address.error());
  unlink(draft.c_str());
  Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      chmod(draft.c_str(), 0666) != 0 || listen(fd.get(), SOMAXCONN) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    return system_failure("cannot listen on {}", path);
  }
  return fd;
}

Listener::Client::Client(Fd fd, Peer peer, Listener& listener)
    : fd_(std::move(fd)), peer_(peer), user_(listener.users_[peer.uid]), listener_(listener) {
  ++user_.connections;
}

Listener::Client::~Client() {
  --user_.connections;
  source_ = {};
  close_connection(std::move(fd_));
}

void Listener::Client::on_ready(Source::Callback callback) {
  source_ = Source::on_io(fd(), EPOLLIN, [this, work = std::move(callback)] { take_turn(work); });
  pace();
}

// Sinking is not enough: whoever comes next would always find the daemon in the middle of something,
// and its CPU time comes out of no job's cpuset.
void Listener::Client::take_turn(const Source::Callback& callback) {
  if (peer_.is_admin()) return callback();
  if (const Clock::duration pause = listener_.pause_for(user_); !std::exchange(has_paused_, false) && pause > 0s) {
    if (!pause_) pause_ = Source::timer([this] { source_.set_enabled(true); });
    pause_->fire_within(pause);
    source_.set_enabled(false);
    has_paused_ = true;
    if (Clock::now() >= user_.next_notice) {
      user_.next_notice = Clock::now() + 10min;
      log(LOG_NOTICE, fmt::format("user {} has had their share of rdmacgd's time, so their requests wait", peer_.uid));
    }
    return;
  }
  // The callback may destroy this client.
  TimeShare& share = user_.time;
  const Clock::duration longest_pause = listener_.terms_.longest_pause;
  const Clock::duration before = cpu_time();
  callback();
  share.spend(Clock::now(), cpu_time() - before, longest_pause);
}

void Listener::Client::pace() {
  const Clock::time_point now = Clock::now();
  const std::size_t busy = listener_.terms_.busy_requests;
  source_.set_priority(listener_.terms_.priority,
                       int{requests_.count_and_check(now, busy)} + int{user_.requests.count_and_check(now, 2 * busy)});
}

Listener::Listener(Fd socket, Terms terms, std::function<void(std::unique_ptr<Client>)> on_client)
    : socket_(std::move(socket)),
      terms_(std::move(terms)),
      on_client_(std::move(on_client)),
      source_(Source::on_io(socket_.get(), EPOLLIN, [this] { accept_one(); })),
      resume_(Source::timer([this] { source_.set_enabled(true); })) {
  source_.set_priority(terms_.priority);
}

Clock::duration Listener::pause_for(const User& user) const {
  const Clock::duration pause = user.time.pause(Clock::now());
  const auto is_other = [&](const auto& entry) { return &entry.second != &user && entry.second.connections != 0; };
  return pause > 0s && (terms_.pauses_lone_user || std::ranges::any_of(users_, is_other)) ? pause : 0s;
}

void Listener::accept_one() {
  // A flood of connections takes turns with the busiest clients, and does not starve them.
  source_.set_priority(terms_.priority, accepts_.count_and_check(Clock::now(), terms_.busy_requests) ? 2 : 0);
  Fd fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!fd && errno != EAGAIN) {
    source_.set_enabled(false);
    resume_.fire_within(100ms);
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!fd || getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;

  auto client = std::make_unique<Client>(std::move(fd), Peer{peer.pid, peer.uid}, *this);
  if (users_[peer.uid].connections > terms_.connections_per_user) {
    send(client->fd(), terms_.turned_away.data(), terms_.turned_away.size(), MSG_NOSIGNAL);
  } else {
    on_client_(std::move(client));
  }
}

std::size_t descriptor_share(std::size_t wanted, std::size_t divisor) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(wanted, limit.rlim_cur / divisor);
}

}  // namespace rdmacg::daemon
