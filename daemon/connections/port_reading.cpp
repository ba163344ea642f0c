#include "daemon/connections/port_reading.h"

#include "causes/findings.h"

namespace rdmacg::daemon {
namespace {

std::map<std::size_t, host::Gid> read_gids(const std::string& device, unsigned port) {
  std::map<std::size_t, host::Gid> gids;
  const host::Port read = host::read_port(device, port).value_or(host::Port());
  for (const auto& [index, address] : read.addresses) gids[index] = address.gid;
  return gids;
}

void compare(const PortReading& before, PortReading& now) {
  const host::PortHealth& was = before.health;
  if (was.state != now.health.state && !was.state.empty() && !now.health.state.empty()) {
    now.changes[model::PortChange::Kind::state] = fmt::format("went from {} to {}", was.state, now.health.state);
    now.has_gone_down = was.state == "ACTIVE";
  }
  if (was.lid != now.health.lid)
    now.changes[model::PortChange::Kind::lid] = fmt::format("changed its LID from {} to {}", was.lid, now.health.lid);
  for (const auto& [name, count] : now.health.errors) {
    if (was.errors.contains(name) && count > was.errors.at(name)) now.rises[name] = count - was.errors.at(name);
  }
  if (!before.gids || !now.gids) return;
  // A new GID breaks nothing.
  for (const auto& [index, gid] : *before.gids) {
    if (!now.gids->contains(index) || now.gids->at(index) != gid) now.lost_gids[index] = host::gid_text(gid);
  }
}

}  // namespace

DeviceReading read_again(const std::string& device, const DeviceReading& before, bool is_in_use,
                         std::chrono::steady_clock::time_point deadline) {
  DeviceReading reading{.has_stale_gids = before.has_stale_gids && !is_in_use};
  bool has_failures = false;
  for (auto& [number, health] : host::read_health(device)) {
    PortReading& port = reading.ports[number] = {std::move(health)};
    const auto known = before.ports.find(number);
    if (!before.has_stale_gids && known != before.ports.end()) port.gids = known->second.gids;
    if (before.has_stale_gids && is_in_use) port.gids = read_gids(device, number);
    if (known != before.ports.end()) compare(known->second, port);
    has_failures |= causes::has_failed_work(port.rises);
  }
  if (has_failures && is_in_use) reading.failed_qps = list_failed_qps(device, deadline);
  return reading;
}

}  // namespace rdmacg::daemon
