// Serves shim.sock. It never waits for a client, and drops one that breaks the protocol.
#pragma once

#include "daemon/meters/shim/message.h"
#include "daemon/meters/shim/recovery.h"
#include "daemon/meters/shim/requests.h"

namespace rdmacg::daemon {

class ShimServer {
 public:
  ShimServer(DeviceList& devices, Budgets& budgets, Accounts& accounts, Requests& requests, Recovery& recovery,
             store::StateLog& state, Poller& poller, Heartbeat& heartbeat);
  ShimServer(const ShimServer&) = delete;
  ShimServer& operator=(const ShimServer&) = delete;
  ~ShimServer();

  void listen(Fd socket) { listener_.listen(std::move(socket)); }
  [[nodiscard]] Count request_count() const { return request_count_; }

 private:
  struct Connection {
    std::unique_ptr<Listener::Client> client;
    std::size_t opening = 0;  // contexts whose `opened` has yet to come
  };

  void on_readable(Connection& connection);
  void send_reply(Connection& connection, const Reply& reply);
  void watch_for_opened(Connection& connection);

  // Empty if the request has no reply, or none yet.
  std::optional<Reply> serve(Connection& connection, Message& message);
  std::optional<Reply> open(Connection& connection, const Request& request);
  void opened(Connection& connection, Message& message);
  Reply ask(const Connection& connection, Account& account, const Request& request);
  void gave_up(const Peer& peer);

  DeviceList& devices_;
  Budgets& budgets_;
  Accounts& accounts_;
  Requests& requests_;
  Recovery& recovery_;
  store::StateLog& state_;
  Poller& poller_;
  Heartbeat& heartbeat_;
  Count request_count_ = 0;
  Clock::time_point next_gave_up_line_;
  Count gave_up_unlogged_ = 0;
  Source gave_up_timer_;
  Listener listener_;
  std::unordered_map<int, Connection> connections_;
};

}  // namespace rdmacg::daemon
