#include "cli/common/client.h"

#include <fcntl.h>
#include <simdjson.h>
#include <sys/socket.h>

#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

timeval the_timeout{30, 0};

Fd connect_to_daemon() {
  // Not blocking, since connecting to a stopped daemon can wait for ever.
  auto socket = connect_unix(fmt::format("{}/{}", runtime_dir(), kControlSocket), SOCK_STREAM | SOCK_NONBLOCK);
  if (socket) return std::move(*socket);
  if (errno == EAGAIN) throw DaemonBusy(fmt::format("rdmacgd does not answer ({})", socket.error()));
  throw NoDaemon(
      fmt::format(R"(rdmacgd is not running ({}); start it with "systemctl start rdmacgd", or run "rdmacgd" as root)",
                  socket.error()));
}

[[noreturn]] void throw_error(const Json& reply) {
  using enum DaemonError::Kind;
  const std::string name = reply.at("error");
  const Json details = reply.value("parameters", Json::object());
  // Varlink's own errors have no message.
  const std::string message =
      details.value("message", fmt::format("{}: {}; see rdmactl doctor", name, to_text(details)));
  if (name == "io.rdmacg.Busy") throw DaemonBusy(message);
  if (name == "io.rdmacg.NotFound") throw DaemonError(message, not_found);
  throw DaemonError(message, name == "io.rdmacg.PermissionDenied" ? permission_denied : other);
}

}  // namespace

void call(std::string_view method, const Json& parameters, Replies replies,
          const std::function<void(const model::JsonView&)>& on_reply) {
  const Fd socket = connect_to_daemon();
  fcntl(socket.get(), F_SETFL, 0);
  if (replies != Replies::endless) setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &the_timeout, sizeof the_timeout);
  const std::string request =
      to_text({{"method", fmt::format("{}{}", contains(method, ".") ? "" : "io.rdmacg.", method)},
               {"parameters", parameters},
               {"more", replies != Replies::one}});
  // If this fails, the reply says why.
  send(socket.get(), request.c_str(), request.size() + 1, MSG_NOSIGNAL);

  simdjson::dom::parser parser;
  std::string message;
  std::vector<char> buffer(1 << 16);
  for (;;) {
    const ssize_t size = recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size < 0 && errno == EAGAIN)
      throw NoDaemon(
          fmt::format("rdmacgd has not answered in {} s; see \"systemctl status rdmacgd\"", the_timeout.tv_sec));
    if (size <= 0) throw NoDaemon("rdmacgd closed the connection; see \"journalctl -u rdmacgd\"");
    std::string_view unread(buffer.data(), static_cast<std::size_t>(size));
    for (std::size_t end = 0; (end = unread.find('\0')) != std::string_view::npos; unread.remove_prefix(end + 1)) {
      const model::JsonView reply = parser.parse(message.append(unread.substr(0, end)));
      if (reply["error"].error() == simdjson::SUCCESS) throw_error(model::tree_of(reply));
      on_reply(reply["parameters"]);
      if (bool continues = false; reply["continues"].get(continues) != simdjson::SUCCESS || !continues) return;
      message.clear();
    }
    message += unread;
  }
}

Json call(std::string_view method, const Json& parameters) {
  Json result;
  call(method, parameters, Replies::one, [&](const model::JsonView& reply) { result = model::tree_of(reply); });
  return result;
}

Json call_retrying(std::string_view method, const Json& parameters) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(the_timeout.tv_sec);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    try {
      return call(method, parameters);
    } catch (const DaemonBusy&) {
      if (std::chrono::steady_clock::now() > end) throw;
    }
  }
}

void set_timeout(std::chrono::seconds timeout) { the_timeout.tv_sec = timeout.count(); }

std::string daemon_absence() {
  try {
    connect_to_daemon();
    return "";
  } catch (const NoDaemon& error) {
    return error.what();
  }
}

void ping_daemon() { call("org.varlink.service.GetInfo"); }

bool has_runtime_flag(const char* name) { return file_exists(fmt::format("{}/{}", runtime_dir(), name)); }

}  // namespace rdmacg::cli
