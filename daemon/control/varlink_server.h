// Varlink framing on control.sock: each message is JSON and a NUL.
#pragma once

#include <unordered_map>

#include "base/json.h"
#include "daemon/io/listener.h"

namespace rdmacg::daemon {

inline constexpr std::size_t kMaxCallBytes = 64 << 10;
inline constexpr int kMaxCallDepth = 32;

// Thrown by a method to answer with an error.
struct CallError {
  std::string name;
  Json parameters;
};

inline CallError call_error(std::string_view name, const std::string& message) {
  return {fmt::format("io.rdmacg.{}", name), {{"message", message}}};
}

class VarlinkServer {
  struct Connection;

 public:
  // One request. A copy may be kept to answer later, and does nothing once the client has gone.
  class Call {
   public:
    std::string method;
    Json parameters;
    bool more = false;
    Peer peer{};

    void reply(const Json& result) const;
    // A long result leaves while it is being written, as fast as the client reads. Then call end_reply().
    void write_result(std::string_view text) const;
    void end_reply() const { send("}", true); }
    void fail(const CallError& error) const;
    // One of many replies. False if the client has gone or fallen too far behind.
    [[nodiscard]] bool stream(const Json& result) const { return stream_text(to_text(result)); }
    [[nodiscard]] bool stream_text(std::string_view result) const;
    [[nodiscard]] bool is_waiting() const { return !connection_.expired(); }

    // Answers with an error if `work` throws one.
    void guard(const std::function<void()>& work) const;

   private:
    friend class VarlinkServer;

    // Ends a message.
    void send(std::string_view text, bool last) const;

    std::weak_ptr<Connection> connection_;
    bool oneway_ = false;
  };

  VarlinkServer(Fd socket, std::function<void(const Call&)> handler);

 private:
  bool advance(const std::shared_ptr<Connection>& connection);
  void dispatch(const std::shared_ptr<Connection>& connection, std::string_view message);

  std::function<void(const Call&)> handler_;
  Listener listener_;
  std::unordered_map<int, std::shared_ptr<Connection>> connections_;
};

using Call = VarlinkServer::Call;

}  // namespace rdmacg::daemon
