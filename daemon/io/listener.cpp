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
    if (sd_is_socket_unix(fd, type, 1, path.c_str(), 0) <= 0) continue;
    // systemd still passes its socket after the file has been removed, and nobody can reach it then.
    const bool reachable = connect_unix(path, type | SOCK_NONBLOCK) || errno == EAGAIN;
    if (reachable && fcntl(fd, F_SETFL, O_NONBLOCK) == 0) return Fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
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
  control(EPOLL_CTL_ADD);
  ++user_.connections;
}

Listener::Client::~Client() {
  --user_.connections;
  epoll_ctl(listener_.epoll_.get(), EPOLL_CTL_DEL, fd(), nullptr);
  close_connection(std::move(fd_));
}

void Listener::Client::control(int operation) {
  epoll_event event{events_, {.ptr = this}};
  if (epoll_ctl(listener_.epoll_.get(), operation, fd(), &event) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot watch a connection");
  }
}

void Listener::Client::wait_for(std::uint32_t events) {
  if (std::exchange(events_, events) != events && !suspended_) control(EPOLL_CTL_MOD);
}

void Listener::Client::set_suspended(bool suspended) {
  if (std::exchange(suspended_, suspended) != suspended) control(suspended ? EPOLL_CTL_DEL : EPOLL_CTL_ADD);
}

void Listener::Client::pause(Clock::duration pause) {
  if (!resume_) resume_ = Source::timer([this] { set_suspended(false); });
  resume_->fire_within(pause);
  set_suspended(true);
  has_paused_ = true;
  if (Clock::now() >= user_.next_notice) {
    user_.next_notice = Clock::now() + 10min;
    log(LOG_NOTICE, fmt::format("user {} has had their share of rdmacgd's time, so their requests wait", peer_.uid));
  }
}

Listener::Listener(Terms terms, std::function<void(std::unique_ptr<Client>)> on_client,
                   std::function<void(int)> on_ready)
    : terms_(std::move(terms)),
      on_client_(std::move(on_client)),
      on_ready_(std::move(on_ready)),
      serving_(Source::on_io(epoll_.get(), EPOLLIN, [this] { serve(); })),
      retry_(Source::timer([this] { accepting_.set_enabled(true); })) {}

void Listener::listen(Fd socket) {
  accepting_ = {};
  socket_ = std::move(socket);
  accepting_ = Source::on_io(socket_.get(), EPOLLIN, [this] {
    for (const Slice slice; accept_one() && !slice.is_over();) {
    }
  });
}

// One at a time, because a turn may destroy clients. The kernel puts each at the end of its list, so none starves.
void Listener::serve() {
  const Slice slice;
  for (epoll_event event{}; epoll_wait(epoll_.get(), &event, 1, 0) == 1;) {
    give_turn(*static_cast<Client*>(event.data.ptr));
    if (slice.is_over()) return;
  }
}

// The daemon's CPU time comes out of no job's cpuset, so a user who spins must not have all of it.
void Listener::give_turn(Client& client) {
  if (client.peer_.is_admin()) return on_ready_(client.fd());
  User& user = client.user_;
  if (const Clock::duration pause = pause_for(user); !std::exchange(client.has_paused_, false) && pause > 0s) {
    return client.pause(pause);
  }
  const Clock::duration before = cpu_time();
  on_ready_(client.fd());
  user.time.spend(Clock::now(), cpu_time() - before, terms_.longest_pause);
}

Clock::duration Listener::pause_for(const User& user) const {
  const Clock::duration pause = user.time.pause(Clock::now());
  const auto is_other = [&](const auto& entry) { return &entry.second != &user && entry.second.connections != 0; };
  return pause > 0s && (terms_.pauses_lone_user || std::ranges::any_of(users_, is_other)) ? pause : 0s;
}

// False if there is no other to accept now.
bool Listener::accept_one() {
  Fd fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!fd && errno != EAGAIN) {
    accepting_.set_enabled(false);
    retry_.fire_within(100ms);
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!fd || getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;

  auto client = std::make_unique<Client>(std::move(fd), Peer{peer.pid, peer.uid}, *this);
  if (users_[peer.uid].connections > terms_.connections_per_user) {
    send(client->fd(), terms_.turned_away.data(), terms_.turned_away.size(), MSG_NOSIGNAL);
  } else {
    on_client_(std::move(client));
  }
  return true;
}

std::size_t descriptor_share(std::size_t wanted, std::size_t divisor) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(wanted, limit.rlim_cur / divisor);
}

}  // namespace rdmacg::daemon
