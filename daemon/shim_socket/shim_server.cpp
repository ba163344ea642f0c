#include "daemon/shim_socket/shim_server.h"

#include <sys/socket.h>

#include "daemon/shim_socket/reply.h"
#include "host/rdma_controller.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxConnectionsPerUser = 2048;

Listener::Terms terms() {
  const std::size_t connections = descriptor_share(kMaxConnectionsPerUser, 8);
  const Reply reply =
      make_reply(Verdict::refused,
                 fmt::format("refused: this user has {} connections to rdmacgd, the most that it takes", connections),
                 Resource::hca_handle);
  // The pause is well short of a shim's patience, and on a node with one user it would protect nobody.
  return {.priority = Priority::shim,
          .connections_per_user = connections,
          .busy_requests = 100,
          .longest_pause = std::chrono::milliseconds(250),
          .pauses_lone_user = false,
          .turned_away = std::string(reinterpret_cast<const char*>(&reply), sizeof reply)};
}

// What the kernel's own controller would still allow.
Count kernel_headroom(const host::Process& process, const std::string& device, Resource key) {
  Count room = kUnlimited;
  if (const auto hierarchy = host::find_rdma_hierarchy()) {
    for (const auto& limit : host::kernel_limits(*hierarchy, process, device, key)) room = std::min(room, limit.room());
  }
  return room;
}

}  // namespace

ShimServer::ShimServer(Node& node, Fd socket)
    : node_(node),
      incidents_(node),
      listener_(std::move(socket), terms(), [this](std::unique_ptr<Listener::Client> client) {
        const int fd = client->fd();
        client->on_ready([this, fd] { on_readable(connections_.at(fd)); });
        connections_[fd].client = std::move(client);
      }) {}

ShimServer::~ShimServer() {
  for (const auto& [fd, connection] : connections_) node_.poller.forget(fd);
}

void ShimServer::on_readable(Connection& connection) {
  const int fd = connection.client->fd();
  node_.poller.forget(fd);
  connection.client->pace();
  auto message = receive_message(fd);
  const std::optional<Reply> reply = message && *message ? serve(connection, **message) : std::nullopt;
  // A client that has gone may have sent more before it went; one that does not read is dropped.
  if (!message || (reply && send(fd, &*reply, sizeof *reply, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EAGAIN)) {
    connections_.erase(fd);
  } else {
    watch_for_opened(connection);
  }
}

// The context could be closed again, and its place be wanted, before the loop gets to its lifeline.
void ShimServer::watch_for_opened(Connection& connection) {
  if (connection.opening == 0) return;
  node_.poller.watch(connection.client->fd(), EPOLLIN, [this, &connection] {
    if (next_request_type(connection.client->fd()) != RequestType::opened) return;
    if (auto message = receive_message(connection.client->fd()); message && *message) opened(connection, **message);
    watch_for_opened(connection);
  });
}

std::optional<Reply> ShimServer::serve(Connection& connection, Message& message) {
  const Request& request = message.request;
  const Peer& peer = connection.client->peer();
  ++node_.shim_requests;
  if (request.type == RequestType::opened) {
    opened(connection, message);
    node_.settle();
    return std::nullopt;
  }
  if (request.type == RequestType::gave_up) {
    node_.recovery.job_gave_up();
    return std::nullopt;
  }

  node_.settle();
  if (request.type == RequestType::headroom) return headroom(peer, message);
  Account* account = node_.accounts.find(request);
  if (request.type == RequestType::open) {
    const Result<Account*> made = account != nullptr ? account : node_.accounts.open(peer, request);
    if (!made) return make_reply(Verdict::rejected, made.error());
    account = *made;
    ++connection.opening;
  }
  if (account == nullptr) return make_reply(Verdict::unknown);
  if (request.type == RequestType::failed) return incidents_.failed(*account, peer, request);
  Reply reply = ask(connection, *account, request);
  if (request.type == RequestType::open) reply.value = node_.accounts.on_device(account->opener.device);
  return reply;
}

void ShimServer::opened(Connection& connection, Message& message) {
  connection.opening -= std::min<std::size_t>(connection.opening, 1);
  Account* account = node_.accounts.find(message.request);
  if (account != nullptr && account->page->ended != 0) node_.accounts.end_soon(account->id);
  if (account != nullptr && message.lifeline) {
    node_.accounts.set_lifeline(*account, std::move(message.lifeline));
  } else if (message.lifeline) {
    close_without_waiting(std::move(message.lifeline));
  }
}

Reply ShimServer::ask(const Connection& connection, Account& account, const Request& request) {
  const Peer& peer = connection.client->peer();
  const ledger::Decision decision = account.lease.ask(request.tickets);
  for (const ledger::Breach& breach : decision.observed) incidents_.would_refuse(account, peer, request, breach);
  if (!decision.refusal) return make_reply(Verdict::ok);
  // A job that stopped waiting for this answer was not refused by it.
  if (next_request_type(connection.client->fd()) == RequestType::gave_up) return make_reply(Verdict::refused);
  return incidents_.refused(account, peer, request, *decision.refusal);
}

Reply ShimServer::headroom(const Peer& peer, const Message& message) {
  const std::string device = from_bytes(message.text.c_str());
  const std::string_view chain =
      std::string_view(message.text).substr(std::min(message.text.find('\0'), message.text.size() - 1) + 1);
  if (message.request.resource >= kResourceCount || !node_.devices.names().contains(device))
    return make_reply(Verdict::unknown);
  const auto process = host::Process::open(peer.pid);
  const auto path = process.and_then([&](const host::Process& caller) { return node_.hierarchy.path_of(caller); });
  if (!path) return make_reply(Verdict::rejected, path.error());

  const auto resource = static_cast<Resource>(message.request.resource);
  Group& group = node_.tree.enter_runs(node_.tree.nearest(*path), chain);
  ledger::Budget& budget = node_.tree.budget(group, device);
  node_.tree.recount_cpus(group);
  Reply reply{.value = budget.headroom(resource).value_or(kUnlimited)};
  if (resource != Resource::mr_mem) {
    const Resource sum = resource == Resource::hca_handle ? resource : Resource::hca_object;
    reply.value =
        std::min({reply.value, budget.headroom(sum).value_or(kUnlimited), kernel_headroom(*process, device, sum)});
  }
  return reply;
}

}  // namespace rdmacg::daemon
