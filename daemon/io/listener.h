// Accepts connections, learns from the kernel who made them, and serves them in turn.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>

#include "base/fd.h"
#include "base/result.h"
#include "daemon/io/fair_share.h"

namespace rdmacg::daemon {

struct Peer {
  pid_t pid;
  uid_t uid;

  // Whoever started the daemon could stop it too.
  [[nodiscard]] bool is_admin() const { return uid == 0 || uid == geteuid(); }
};

// Takes the socket from systemd if that passed one for `path`, and else makes it.
Result<Fd> listen_on(const std::string& path, int type);

// The connections share one source of the loop, through an epoll of their own: sd-event looks at every ready
// source for each one that it serves, which is quadratic when a thousand ranks ask at once.
class Listener {
 public:
  struct User {
    std::size_t connections = 0;
    TimeShare time;
    Clock::time_point next_notice;
  };

  // An accepted connection. It counts against its user until it is destroyed.
  class Client {
   public:
    Client(Fd fd, Peer peer, Listener& listener);
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client();

    [[nodiscard]] int fd() const { return fd_.get(); }
    [[nodiscard]] const Peer& peer() const { return peer_; }

    // At first EPOLLIN. A hang-up always counts.
    void wait_for(std::uint32_t events);
    // While it is suspended it gets no turn at all.
    void set_suspended(bool suspended);

   private:
    friend class Listener;

    void control(int operation);
    void pause(Clock::duration pause);

    Fd fd_;
    Peer peer_;
    User& user_;
    Listener& listener_;
    std::uint32_t events_ = EPOLLIN;
    bool suspended_ = false;
    bool has_paused_ = false;
    std::optional<Source> resume_;  // made when first needed
  };

  struct Terms {
    std::size_t connections_per_user;
    Clock::duration longest_pause;  // before each turn of a user who has had their share of time
    bool pauses_lone_user;          // also while no other user is connected
    std::string turned_away;        // sent to a user who has too many connections
  };

  // `on_ready` gets the descriptor of a client whose turn it is, and may destroy the client.
  Listener(Terms terms, std::function<void(std::unique_ptr<Client>)> on_client, std::function<void(int)> on_ready);

  // In place of the one before. Connections that were accepted stay.
  void listen(Fd socket);

 private:
  void serve();
  bool accept_one();
  void give_turn(Client& client);
  [[nodiscard]] Clock::duration pause_for(const User& user) const;

  Terms terms_;
  std::function<void(std::unique_ptr<Client>)> on_client_;
  std::function<void(int)> on_ready_;
  std::map<uid_t, User> users_;
  Fd socket_;
  Fd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  Source accepting_;
  Source serving_;
  Source retry_;
};

// `wanted`, or the given fraction of the descriptors that the daemon may have if that is less.
std::size_t descriptor_share(std::size_t wanted, std::size_t divisor);

}  // namespace rdmacg::daemon
