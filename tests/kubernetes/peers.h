// What the agent talks to, played by the test.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <mutex>
#include <regex>
#include <thread>

#include "base/json.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "tests/support/subprocess.h"

namespace rdmacg::test {

inline bool becomes_readable(const Fd& fd, int milliseconds) {
  pollfd ready{fd.get(), POLLIN, 0};
  return poll(&ready, 1, milliseconds) == 1;
}

inline void send_text(const Fd& fd, std::string_view text) { send(fd.get(), text.data(), text.size(), MSG_NOSIGNAL); }

// Up to and with `end`, or so many bytes.
inline std::string receive_text(const Fd& fd, std::string_view end, std::size_t most = SIZE_MAX) {
  std::string text;
  for (char byte = 0; text.size() < most && (end.empty() || !text.ends_with(end)) && read(fd.get(), &byte, 1) == 1;)
    text += byte;
  return text;
}

// One request to the API server. The answer ends when this does.
struct Exchange {
  Fd socket;
  std::string head;
  Json body;

  void answer(int status, std::string_view text = "", std::string_view header = "") const {
    send_text(socket, fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\n{}\r\n{}", status, header, text));
  }
};

class ApiServer {
 public:
  ApiServer() {
    auto* address = reinterpret_cast<sockaddr*>(&address_);
    socklen_t size = sizeof address_;
    if (bind(socket_.get(), address, size) != 0 || listen(socket_.get(), 64) != 0 ||
        getsockname(socket_.get(), address, &size) != 0)
      throw std::runtime_error("cannot listen");
  }

  [[nodiscard]] unsigned port() const { return ntohs(address_.sin_port); }
  [[nodiscard]] bool is_asked_within(int milliseconds) const { return becomes_readable(socket_, milliseconds); }

  [[nodiscard]] Exchange next() const {
    if (!is_asked_within(60'000)) throw std::runtime_error("the agent asks nothing");
    Exchange exchange{Fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC))};
    exchange.head = receive_text(exchange.socket, "\r\n\r\n");
    if (std::smatch length; std::regex_search(exchange.head, length, std::regex("Content-Length: ([0-9]+)")))
      exchange.body = Json::parse(receive_text(exchange.socket, "", std::stoul(length[1])));
    return exchange;
  }

 private:
  Fd socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

// Answers every call, and keeps it.
class ScriptedDaemon {
 public:
  explicit ScriptedDaemon(const std::string& runtime_dir) {
    const sockaddr_un address = unix_address(runtime_dir + "/control.sock").value();
    unlink(&address.sun_path[0]);
    if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        listen(socket_.get(), 64) != 0)
      throw std::runtime_error("cannot listen");
    thread_ = std::thread([this] {
      while (const Fd client{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) serve(client);
    });
  }
  ScriptedDaemon(const ScriptedDaemon&) = delete;
  ScriptedDaemon& operator=(const ScriptedDaemon&) = delete;
  ~ScriptedDaemon() {
    shutdown(socket_.get(), SHUT_RDWR);
    thread_.join();
  }

  // The parameters of each.
  std::vector<Json> calls_of(const std::string& method) {
    const std::lock_guard lock(mutex_);
    return calls_["io.rdmacg." + method];
  }

  void reject_reloads(std::string message) {
    const std::lock_guard lock(mutex_);
    reload_error_ = std::move(message);
  }

  void announce(const Json& event) {
    if (!eventually([&] { return !calls_of("ListEvents").empty(); })) throw std::runtime_error("nobody follows events");
    reply(follower_, {{"parameters", {{"events", Json::array({event})}}}, {"continues", true}});
  }

 private:
  static void reply(const Fd& client, const Json& message) { send_text(client, to_text(message) + '\0'); }

  void serve(const Fd& client) {
    const Json call = Json::parse(receive_text(client, std::string_view("\0", 1)).c_str(), nullptr, false);
    if (!call.is_object()) return;
    const std::lock_guard lock(mutex_);
    calls_[call.at("method")].push_back(call.at("parameters"));
    if (call.at("method") == "io.rdmacg.ListEvents") {
      follower_ = Fd(fcntl(client.get(), F_DUPFD_CLOEXEC, 0));
      reply(client, {{"parameters", {{"events", Json::array()}}}, {"continues", true}});
    } else if (call.at("method") == "io.rdmacg.Reload" && !reload_error_.empty()) {
      reply(client, {{"error", "io.rdmacg.Invalid"}, {"parameters", {{"message", reload_error_}}}});
    } else {
      reply(client, {{"parameters", {{"bounds", Json::object()}, {"changed", true}}}});
    }
  }

  Fd socket_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::mutex mutex_;
  std::map<std::string, std::vector<Json>> calls_;
  std::string reload_error_;
  Fd follower_;
  std::thread thread_;
};

}  // namespace rdmacg::test
