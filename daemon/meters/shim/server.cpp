#include "daemon/meters/shim/server.h"

#include <sys/socket.h>

#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxConnectionsPerUser = 8192;
constexpr auto kBetweenGaveUpLines = 10s;

Listener::Terms terms() {
  const std::size_t connections = descriptor_share(kMaxConnectionsPerUser, 8);
  const Reply reply =
      make_reply(Verdict::refused,
                 fmt::format("refused: this user has {} connections to rdmacgd, the most that it takes", connections),
                 Resource::hca_handle);
  // The pause is well short of a shim's patience, and on a node with one user it would protect nobody.
  return {.connections_per_user = connections,
          .longest_pause = 250ms,
          .pauses_lone_user = false,
          .turned_away = std::string(reinterpret_cast<const char*>(&reply), sizeof reply)};
}

}  // namespace

ShimServer::ShimServer(DeviceList& devices, Budgets& budgets, Accounts& accounts, Requests& requests,
                       Recovery& recovery, store::StateLog& state, Poller& poller, Heartbeat& heartbeat)
    : devices_(devices),
      budgets_(budgets),
      accounts_(accounts),
      requests_(requests),
      recovery_(recovery),
      state_(state),
      poller_(poller),
      heartbeat_(heartbeat),
      gave_up_timer_(Source::timer([this] {
        log(LOG_WARNING,
            fmt::format("{} more processes gave up waiting for rdmacgd", std::exchange(gave_up_unlogged_, 0)));
      })),
      listener_(
          terms(),
          [this](std::unique_ptr<Listener::Client> client) {
            const int fd = client->fd();
            connections_[fd].client = std::move(client);
          },
          [this](int fd) { on_readable(connections_.at(fd)); }) {}

ShimServer::~ShimServer() {
  for (const auto& [fd, connection] : connections_) poller_.forget(fd);
}

void ShimServer::on_readable(Connection& connection) {
  const int fd = connection.client->fd();
  heartbeat_.beat();
  poller_.forget(fd);
  auto message = receive_message(fd);
  if (!message) {
    connections_.erase(fd);
  } else if (const std::optional<Reply> reply = *message ? serve(connection, **message) : std::nullopt) {
    send_reply(connection, *reply);
  } else {
    watch_for_opened(connection);
  }
}

// A client that has gone may have sent more before it went, so it stays. One that does not read is dropped.
void ShimServer::send_reply(Connection& connection, const Reply& reply) {
  const int fd = connection.client->fd();
  state_.flush();
  if (send(fd, &reply, sizeof reply, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
    poller_.forget(fd);
    connections_.erase(fd);
  } else {
    watch_for_opened(connection);
  }
}

// `opened` carries the close notifier. The context could be closed again, and its place be wanted by another
// process, before this connection's next turn. So the poller, which runs before each decision, reads it too.
void ShimServer::watch_for_opened(Connection& connection) {
  if (connection.opening == 0) return;
  poller_.watch(connection.client->fd(), EPOLLIN, [this, &connection] {
    if (next_request_type(connection.client->fd()) != RequestType::opened) return;
    if (auto message = receive_message(connection.client->fd()); message && *message) opened(connection, **message);
    watch_for_opened(connection);
  });
}

std::optional<Reply> ShimServer::serve(Connection& connection, Message& message) {
  const Request& request = message.request;
  const Peer& peer = connection.client->peer();
  ++request_count_;
  if (request.type == RequestType::opened) opened(connection, message);
  if (request.type == RequestType::gave_up) gave_up(peer);
  accounts_.settle();
  recovery_.look_for_orphans();
  if (request.type == RequestType::opened || request.type == RequestType::gave_up) return std::nullopt;
  if (request.type == RequestType::open) return open(connection, request);
  if (request.type == RequestType::headroom) return requests_.headroom(peer, request, message.text);

  Account* account = accounts_.find(request);
  if (request.type == RequestType::failed) return requests_.failed(account, peer, request, message.text);
  return account == nullptr ? make_reply(Verdict::unknown) : ask(connection, *account, request);
}

std::optional<Reply> ShimServer::open(Connection& connection, const Request& request) {
  Account* known = accounts_.find(request);
  const Result<Account*> account = known != nullptr ? known : accounts_.open(connection.client->peer(), request);
  if (!account) return make_reply(Verdict::rejected, account.error());
  ++connection.opening;
  if ((*account)->device.tables || !(*account)->device.listed) return ask(connection, **account, request);

  // A share of the device's tables is no limit until we know their sizes. A suspended connection is not destroyed.
  connection.client->set_suspended(true);
  devices_.when_queried([this, &connection, request] {
    connection.client->set_suspended(false);
    Account* waiting = accounts_.find(request);
    if (waiting == nullptr) return send_reply(connection, make_reply(Verdict::rejected, "the context has ended"));
    for (const Group* each = &waiting->group; each != nullptr; each = each->parent) budgets_.apply_limits(*each);
    send_reply(connection, ask(connection, *waiting, request));
  });
  return std::nullopt;
}

void ShimServer::opened(Connection& connection, Message& message) {
  connection.opening -= std::min<std::size_t>(connection.opening, 1);
  Account* account = accounts_.find(message.request);
  if (account != nullptr && account->page->ended != 0) accounts_.end_soon(account->id);
  if (account != nullptr && message.close_notifier) {
    accounts_.set_close_notifier(*account, std::move(message.close_notifier));
  } else if (message.close_notifier) {
    close_without_waiting(std::move(message.close_notifier));
  }
}

Reply ShimServer::ask(const Connection& connection, Account& account, const Request& request) {
  const Peer& peer = connection.client->peer();
  account.has_asked = true;
  const std::optional<ledger::Overrun> refusal = requests_.ask(account, peer, request);
  if (!refusal) return {.value = accounts_.count_on(account.device)};
  // A job that stopped waiting for this answer was not refused by it.
  if (next_request_type(connection.client->fd()) == RequestType::gave_up) return make_reply(Verdict::refused);
  return requests_.refuse(account, peer, request, *refusal);
}

void ShimServer::gave_up(const Peer& peer) {
  recovery_.scan_soon();
  if (Clock::now() < next_gave_up_line_) {
    if (gave_up_unlogged_++ == 0) gave_up_timer_.fire_within(kBetweenGaveUpLines);
    return;
  }
  next_gave_up_line_ = Clock::now() + kBetweenGaveUpLines;
  log(LOG_WARNING, fmt::format("process {} of user {} gave up waiting for rdmacgd, so on_daemon_loss decided for it",
                               peer.pid, peer.uid));
}

}  // namespace rdmacg::daemon
