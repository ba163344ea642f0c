// A daemon's runtime folder, in which the test itself accepts, answers and keeps the heartbeat going.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <atomic>
#include <thread>

#include "protocol/shim_message.h"
#include "tests/support/subprocess.h"

namespace rdmacg::test {

class MockDaemon {
 public:
  [[nodiscard]] std::string runtime_dir() const { return folder_.path(); }

  // From here on connect() is refused, as it is while a daemon restarts.
  void bind() {
    sockaddr_un address{.sun_family = AF_UNIX};
    (runtime_dir() + "/" + kShimSocket).copy(address.sun_path, sizeof address.sun_path - 1);
    require(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "cannot bind");
  }

  // With a backlog of 0, one connection can wait and the next gets EAGAIN.
  void listen(int backlog = 8) { require(::listen(socket_.get(), backlog) == 0, "cannot listen"); }

  void accept() {
    require(readable(socket_), "nobody connects");
    client_ = Fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  }

  // The times lie in the past and run backwards, since only a change may count.
  void start_heartbeat() {
    const std::string path = runtime_dir() + "/" + kHeartbeatFile;
    const auto beat = [this, path] {
      const timespec time{skipped_seconds_, --nanosecond_};
      utimensat(AT_FDCWD, path.c_str(), std::array{time, time}.data(), 0);
    };
    write_file(path, "");
    beat();
    heartbeat_ = std::jthread([beat](const std::stop_token& stop) {
      for (; !stop.stop_requested(); beat()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    });
  }
  // With the next beat, for a job that has skipping_clock.c.
  void skip(std::chrono::seconds time) { skipped_seconds_ += time.count(); }
  void stop_heartbeat() { heartbeat_ = {}; }

  [[nodiscard]] bool has_request() const { return readable(client_, 0); }

  Request receive() {
    Request request;
    require(readable(client_) && recv(client_.get(), &request, sizeof request, 0) == sizeof request, "no request");
    return request;
  }

  void answer(const Reply& reply) {
    require(send(client_.get(), &reply, sizeof reply, MSG_NOSIGNAL) == sizeof reply, "cannot answer");
  }

 private:
  static bool readable(const Fd& fd, int milliseconds = 30'000) {
    pollfd watched{fd.get(), POLLIN, 0};
    return poll(&watched, 1, milliseconds) == 1;
  }

  static void require(bool holds, const char* otherwise) {
    if (!holds) throw std::runtime_error(std::string("mock daemon: ") + otherwise);
  }

  TempDir folder_;
  Fd socket_{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  Fd client_;
  std::atomic<time_t> skipped_seconds_ = 0;
  long nanosecond_ = 999'999'999;
  std::jthread heartbeat_;
};

}  // namespace rdmacg::test
