#include "cli/client.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/unix_socket.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr timeval kPatience{30, 0};
constexpr std::size_t kPage = 500;

Result<Fd> connect_to_daemon() {
  // Not blocking, since connecting to a stopped daemon can wait for ever.
  auto socket = connect_unix(fmt::format("{}/{}", runtime_dir(), kControlSocket), SOCK_STREAM | SOCK_NONBLOCK);
  if (socket) return socket;
  if (errno == EAGAIN) return failure("rdmacgd does not answer ({})", socket.error());
  return failure("rdmacgd is not running ({}); start it with \"systemctl start rdmacgd\", or run \"rdmacgd\" as root",
                 socket.error());
}

[[noreturn]] void throw_error(const Json& reply) {
  const std::string name = reply.at("error");
  const Json details = reply.value("parameters", Json::object());
  throw Declined(
      details.contains("message") ? text_field(details, "message") : fmt::format("{}: {}", name, to_text(details)),
      name);
}

void converse(std::string_view method, const Json& parameters, bool more, const std::function<void(Json)>& on_reply) {
  const auto socket = connect_to_daemon();
  if (!socket) throw NoDaemon(socket.error());
  fcntl(socket->get(), F_SETFL, 0);
  if (!more) setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
  const std::string request =
      to_text({{"method", fmt::format("io.rdmacg.{}", method)}, {"parameters", parameters}, {"more", more}});
  // If this fails, the reply says why.
  send(socket->get(), request.c_str(), request.size() + 1, MSG_NOSIGNAL);

  std::string message;
  std::vector<char> buffer(1 << 16);
  for (;;) {
    const ssize_t size = recv(socket->get(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size < 0 && errno == EAGAIN)
      throw NoDaemon(
          fmt::format("rdmacgd has not answered in {} s; see \"systemctl status rdmacgd\"", kPatience.tv_sec));
    if (size <= 0) throw NoDaemon("rdmacgd closed the connection; see \"journalctl -u rdmacgd\"");
    for (const char byte : std::string_view(buffer.data(), static_cast<std::size_t>(size))) {
      if (byte != '\0') {
        message += byte;
        continue;
      }
      Json reply = Json::parse(std::exchange(message, {}));
      if (reply.contains("error")) throw_error(reply);
      on_reply(std::move(reply.at("parameters")));
      if (!reply.value("continues", false)) return;
    }
  }
}

}  // namespace

Json call(std::string_view method, const Json& parameters) {
  Json result;
  converse(method, parameters, false, [&](Json reply) { result = std::move(reply); });
  return result;
}

void stream(std::string_view method, const Json& parameters, const std::function<void(Json)>& on_reply) {
  converse(method, parameters, true, on_reply);
}

void each_record(std::string_view method, const char* field, Json parameters, const std::function<bool(Json&)>& visit) {
  parameters["limit"] = kPage;
  for (;;) {
    Json page = std::move(call(method, parameters).at(field));
    if (!page.empty()) parameters["before"] = page.front().at("id");
    if (!std::all_of(page.rbegin(), page.rend(), visit) || page.size() < kPage) return;
  }
}

Json target_parameters(const Arguments& arguments) {
  Json parameters = Json::object();
  if (arguments.cgroup) {
    // Take a name as the kernel has it or as our JSON does, with or without the usual mount.
    std::string path = from_bytes(to_bytes(*arguments.cgroup));
    constexpr std::string_view kMount = "/sys/fs/cgroup/";
    if (path.starts_with(kMount)) path.erase(0, kMount.size() - 1);
    parameters["cgroup"] = path.starts_with('/') || path.starts_with('@') ? path : "/" + path;
  }
  if (arguments.job) parameters["job"] = from_bytes(*arguments.job);
  if (arguments.pid) parameters["pid"] = *arguments.pid;
  return parameters;
}

std::string target_name(const Arguments& arguments) {
  if (arguments.pid) return fmt::format("process {}", *arguments.pid);
  return arguments.job ? "job " + *arguments.job : arguments.cgroup.value_or("");
}

std::string daemon_absence() {
  const auto socket = connect_to_daemon();
  return socket ? "" : socket.error();
}

}  // namespace rdmacg::cli
