#include "host/ports.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "host/devices.h"
#include "host/process.h"

namespace rdmacg::host {
namespace {

// From "4: ACTIVE".
std::string state_in(const std::string& folder) {
  const std::string state = read_value(folder + "/state");
  return std::string(trimmed(std::string_view(state).substr(state.find(':') + 1)));
}

}  // namespace

bool is_ipv4(const Gid& gid) {
  constexpr std::array<std::uint8_t, 12> kPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kPrefix.begin(), kPrefix.end(), gid.begin());
}

std::string gid_text(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_ipv4(gid) ? inet_ntop(AF_INET, &gid[12], text.data(), text.size())
                      : inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

std::optional<Port> read_port(const std::string& device, unsigned number) {
  constexpr std::size_t kIndexes = 256;  // a request has one byte for it
  const std::string folder = fmt::format("{}/ports/{}", device_folder(device), number);
  const std::string state = state_in(folder);
  if (state.empty()) return std::nullopt;
  Port port{state, read_value(folder + "/link_layer") == "Ethernet", list_folder(folder + "/gids").size()};
  for (std::size_t index = 0; index < std::min(port.gid_table_size, kIndexes); ++index) {
    const auto read = [&](const char* name) { return read_value(fmt::format("{}/{}/{}", folder, name, index)); };
    Gid gid{};
    // An empty entry can still have its subnet's prefix.
    if (inet_pton(AF_INET6, read("gids").c_str(), gid.data()) != 1 || std::count(gid.begin() + 8, gid.end(), 0) == 8)
      continue;
    port.addresses[index] = {gid, read("gid_attrs/types"), from_bytes(read("gid_attrs/ndevs"))};
  }
  return port;
}

std::map<unsigned, PortHealth> read_health(const std::string& device) {
  std::map<unsigned, PortHealth> ports;
  for (const std::string& number : list_folder(device_folder(device) + "/ports")) {
    const std::string folder = fmt::format("{}/ports/{}", device_folder(device), number);
    PortHealth& port = ports[parse_number<unsigned>(number).value_or(0)];
    for (const char* name : kErrorCounters) {
      if (const auto count = parse_number<Count>(read_value(fmt::format("{}/hw_counters/{}", folder, name))))
        port.errors[name] = *count;
    }
    port.state = state_in(folder);
    port.lid = std::strtoul(read_value(folder + "/lid").c_str(), nullptr, 16);
  }
  return ports;
}

std::set<Gid> addresses_seen_by(pid_t pid) {
  std::set<Gid> addresses;
  const std::string ipv6 = read_value(fmt::format("/proc/{}/net/if_inet6", pid));
  for (const std::string_view line : split(ipv6, "\n")) {
    Gid gid{};
    for (std::size_t byte = 0; byte < gid.size() && 2 * byte < line.size(); ++byte)
      gid.at(byte) = parse_number<std::uint8_t>(line.substr(2 * byte, 2), 16).value_or(0);
    addresses.insert(gid);
  }
  // An address of its own is a line "|-- 192.0.2.1", and then "/32 host LOCAL".
  const std::string routes = read_value(fmt::format("/proc/{}/net/fib_trie", pid));
  std::string leaf;
  for (const std::string_view line : split(routes, "\n")) {
    if (contains(line, "|-- ")) leaf = fmt::format("::ffff:{}", line.substr(line.rfind(' ') + 1));
    if (Gid gid{}; contains(line, "/32 host LOCAL") && inet_pton(AF_INET6, leaf.c_str(), gid.data()) == 1)
      addresses.insert(gid);
  }
  return addresses;
}

std::uint64_t network_of(pid_t pid) {
  return identify(AT_FDCWD, fmt::format("/proc/{}/ns/net", pid)).value_or(FileIdentity{}).inode;
}

}  // namespace rdmacg::host
