// Accepts connections, learns from the kernel who made them, and keeps each user to a fair share.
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

class Listener {
 public:
  struct User {
    std::size_t connections = 0;
    RateMeter requests;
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
    void on_ready(Source::Callback callback);
    void wait_for(std::uint32_t events) const { source_.set_events(events); }

    // Call for each request: a busy connection, and all of a busy user's, wait behind the others.
    void pace();

   private:
    void take_turn(const Source::Callback& callback);

    Fd fd_;
    Peer peer_;
    User& user_;
    const Listener& listener_;
    RateMeter requests_;
    Source source_;
    std::optional<Source> pause_;  // made when first needed
    bool has_paused_ = false;
  };

  struct Terms {
    Priority priority;
    std::size_t connections_per_user;
    std::size_t busy_requests;      // in a tenth of a second
    Clock::duration longest_pause;  // before each turn of a user who has had their share of time
    bool pauses_lone_user;          // also while no other user is connected
    std::string turned_away;        // sent to a user who has too many connections
  };

  Listener(Fd socket, Terms terms, std::function<void(std::unique_ptr<Client>)> on_client);

 private:
  void accept_one();
  [[nodiscard]] Clock::duration pause_for(const User& user) const;

  Fd socket_;
  Terms terms_;
  std::function<void(std::unique_ptr<Client>)> on_client_;
  std::map<uid_t, User> users_;
  Source source_;
  Source resume_;
  RateMeter accepts_;
};

// `wanted`, or the given fraction of the descriptors that the daemon may have if that is less.
std::size_t descriptor_share(std::size_t wanted, std::size_t divisor);

}  // namespace rdmacg::daemon
