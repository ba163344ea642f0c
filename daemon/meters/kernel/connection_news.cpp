#include "daemon/meters/kernel/connection_news.h"

#include <sys/wait.h>

#include <bit>

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {
namespace {

model::Exit exit_in(const bpf::ConnectionNews& news, WallTime time) {
  model::Exit exit{time, static_cast<pid_t>(news.pid), from_array(news.command)};
  if (news.exit_status >= 0 && WIFEXITED(news.exit_status)) exit.status = WEXITSTATUS(news.exit_status);
  if (news.exit_status >= 0 && WIFSIGNALED(news.exit_status)) exit.signal = WTERMSIG(news.exit_status);
  return exit;
}

void pass_on(const bpf::ConnectionNews& news, WallTime time, const CounterMap::Binding& leaf, ConnectionWatch& watch) {
  const auto pid = static_cast<pid_t>(news.pid);
  if (news.kind == bpf::kClosed) {
    return watch.note_closed(
        news.context, {leaf.group->id, leaf.device, pid, news.uid, from_array(news.command), 0, exit_in(news, time)});
  }
  ConnectionLog& log = watch.log_of(*leaf.group);
  if (news.kind == bpf::kDisconnected) return log.drop_qp({news.context, news.handle});
  const std::string peer =
      news.has_gid != 0 ? host::gid_text(std::bit_cast<host::Gid>(news.gid)) : fmt::format("LID {}", news.lid);
  log.add_peer(peer, time);
  if (news.context == 0) return;
  log.add_qp({news.context, news.handle}, {pid, news.peer_qp, peer, name_of_port({leaf.device, news.port})});
  watch.note_own_end(*leaf.group, {leaf.device, news.port,
                                   news.has_gid != 0 ? std::optional<std::size_t>(news.gid_index) : std::nullopt});
}

}  // namespace

void take_connection_news(const Loaded& loaded, CounterMap& counters, ConnectionWatch& watch) {
  constexpr std::size_t kMostAtOnce = 4096;  // more than the ring holds
  const WallTime boot = loaded.wall_time_of(0);
  loaded.connections.value().take(kMostAtOnce, [&](const void* entry) {
    const auto& news = *static_cast<const bpf::ConnectionNews*>(entry);
    if (news.kind == bpf::kPortChanged) return watch.note_port_event();
    const CounterMap::Binding* leaf = counters.current(news.leaf, news.cgroup);
    if (leaf != nullptr) pass_on(news, boot + std::chrono::microseconds(news.time / 1000), *leaf, watch);
  });
  if (loader::atomically(loaded.shared().has_lost_stops).exchange(0) != 0) watch.forget_qps();
}

}  // namespace rdmacg::daemon
