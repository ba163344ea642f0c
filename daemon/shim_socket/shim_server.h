// Serves shim.sock. It never waits for a client, and drops one that breaks the protocol.
#pragma once

#include "daemon/shim_socket/incidents.h"
#include "daemon/shim_socket/message.h"

namespace rdmacg::daemon {

class ShimServer {
 public:
  ShimServer(Node& node, Fd socket);
  ShimServer(const ShimServer&) = delete;
  ShimServer& operator=(const ShimServer&) = delete;
  ~ShimServer();

 private:
  struct Connection {
    std::unique_ptr<Listener::Client> client;
    std::size_t opening = 0;  // contexts whose `opened` has yet to come
  };

  void on_readable(Connection& connection);
  void watch_for_opened(Connection& connection);

  // Empty if the request has no reply.
  std::optional<Reply> serve(Connection& connection, Message& message);
  void opened(Connection& connection, Message& message);
  Reply ask(const Connection& connection, Account& account, const Request& request);
  Reply headroom(const Peer& peer, const Message& message);

  Node& node_;
  Incidents incidents_;
  Listener listener_;
  std::unordered_map<int, Connection> connections_;
};

}  // namespace rdmacg::daemon
