#include "daemon/control/varlink_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <list>

#include "base/text.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxConnectionsPerUser = 128;
constexpr std::size_t kMaxUnreadStream = 4 << 20;
constexpr std::size_t kPieceBytes = 24 << 10;

Listener::Terms terms() {
  const std::size_t connections = descriptor_share(kMaxConnectionsPerUser, 16);
  const CallError error =
      call_error("Busy", fmt::format("this user has {} connections to rdmacgd, the most that it takes", connections));
  return {.connections_per_user = connections,
          .longest_pause = std::chrono::seconds(5),
          .pauses_lone_user = true,
          .turned_away = error.text() + '\0'};
}

Json parse_call(std::string_view message) {
  const auto check_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxCallDepth)
      throw call_error("Invalid", fmt::format("the call is nested more than {} levels deep", kMaxCallDepth));
    return true;
  };
  Json call = Json::parse(message, check_depth, false);
  if (!call.is_object() || !call["method"].is_string())
    throw call_error("Invalid", "a call is a JSON object with a \"method\"");
  if (call["parameters"].is_null()) call["parameters"] = Json::object();
  if (!call["parameters"].is_object()) throw call_error("Invalid", "\"parameters\" must be an object");
  return call;
}

}  // namespace

// It reads no further call while one is unanswered or an answer unread, which bounds its memory.
struct ControlConnection {
  std::unique_ptr<Listener::Client> client;
  std::string input;
  std::list<std::string> output;
  std::size_t unsent = 0;
  std::function<void()> next_slice;  // of a result that is being produced
  bool in_call = false;
  bool in_result = false;
  bool closing = false;

  void queue(std::string_view text) {
    if (output.empty() || output.back().size() >= kPieceBytes) output.emplace_back();
    output.back() += text;
    unsent += text.size();
  }

  void end_message(std::string_view text) {
    queue(text);
    queue({"\0", 1});
  }

  // False if the client has gone.
  bool flush() {
    while (!output.empty()) {
      const ssize_t size = send(client->fd(), output.front().data(), output.front().size(), MSG_NOSIGNAL);
      if (size < 0) return errno == EAGAIN;
      unsent -= static_cast<std::size_t>(size);
      if (output.front().erase(0, static_cast<std::size_t>(size)).empty()) output.pop_front();
    }
    return true;
  }
};

void Call::send(std::string_view text, bool last) const {
  const auto connection = connection_.lock();
  if (!connection) return;
  if (!oneway_) connection->end_message(text);
  connection->in_result = false;
  if (last) connection->in_call = false;
  connection->client->wait_for(EPOLLOUT);
}

void Call::write_result(std::string_view text) const {
  const auto connection = connection_.lock();
  if (!connection || oneway_) return;
  if (!std::exchange(connection->in_result, true)) connection->queue(R"({"parameters":)");
  connection->queue(text);
  if (connection->output.back().size() >= kPieceBytes) connection->flush();
}

void Call::in_steps(std::function<bool()> step) const {
  const auto connection = connection_.lock();
  if (!connection) return;
  // It is taken out for each slice, and puts itself back only if there is more to do.
  connection->next_slice = [call = *this, step = std::move(step)]() mutable {
    call.guard([&] {
      for (const Slice slice; step();) {
        if (slice.is_over()) return call.in_steps(std::move(step));
      }
    });
  };
  connection->client->wait_for(EPOLLOUT);
}

void Call::reply(const Json& result) const {
  write_result(to_text(result));
  end_reply();
}

void Call::fail(const CallError& error) const {
  const auto connection = connection_.lock();
  // Part of a result cannot be taken back, so hang up instead.
  if (connection && connection->in_result) {
    connection->closing = true;
    return connection->client->wait_for(EPOLLOUT);
  }
  send(error.text(), true);
}

bool Call::stream_text(std::string_view result) const {
  const auto connection = connection_.lock();
  if (!connection) return false;
  if (connection->unsent > kMaxUnreadStream) {
    fail(call_error("Failed", "this client has fallen too far behind"));
    return false;
  }
  send(fmt::format(R"({{"continues":true,"parameters":{}}})", result), false);
  return true;
}

void Call::guard(const std::function<void()>& work) const {
  try {
    work();
  } catch (const CallError& error) {
    fail(error);
  } catch (const std::exception& error) {
    fail(call_error("Failed", from_bytes(error.what())));
  }
}

VarlinkServer::VarlinkServer(std::function<void(const Call&)> handler)
    : handler_(std::move(handler)),
      listener_(
          terms(),
          [this](std::unique_ptr<Listener::Client> client) {
            const int fd = client->fd();
            connections_[fd] = std::make_shared<ControlConnection>(ControlConnection{.client = std::move(client)});
          },
          [this](int fd) {
            if (!advance(connections_.at(fd))) connections_.erase(fd);
          }) {}

// Does one step, and says whether the connection goes on.
bool VarlinkServer::advance(const std::shared_ptr<ControlConnection>& connection) {
  ControlConnection& state = *connection;
  const int fd = state.client->fd();
  if (!state.flush()) return false;
  if (!state.output.empty()) return true;
  if (state.closing) return false;
  if (state.next_slice) {
    std::exchange(state.next_slice, nullptr)();
    return true;
  }
  if (state.in_call) {
    state.client->wait_for(0);
    pollfd hang_up{fd, 0, 0};
    return poll(&hang_up, 1, 0) == 0;
  }

  if (state.input.find('\0') == std::string::npos) {
    std::array<char, 16384> buffer;
    const ssize_t size = recv(fd, buffer.data(), buffer.size(), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) return false;
    state.input.append(buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  }
  const std::size_t end = std::min(state.input.find('\0'), state.input.size());
  state.client->wait_for(EPOLLIN);
  if (end > kMaxCallBytes) {
    state.end_message(call_error("Invalid", fmt::format("the call is longer than {} bytes", kMaxCallBytes)).text());
    state.closing = true;
    state.client->wait_for(EPOLLOUT);
  } else if (end < state.input.size()) {
    dispatch(connection, std::string_view(state.input).substr(0, end));
    state.input.erase(0, end + 1);
  }
  return true;
}

void VarlinkServer::dispatch(const std::shared_ptr<ControlConnection>& connection, std::string_view message) {
  Call call;
  call.connection_ = connection;
  call.peer = connection->client->peer();
  connection->in_call = true;
  call.guard([&] {
    Json request = parse_call(message);
    call.method = request["method"];
    call.parameters = std::move(request["parameters"]);
    call.more = request["more"] == true;
    call.oneway_ = request["oneway"] == true;
    handler_(call);
  });
}

}  // namespace rdmacg::daemon
