#include "host/ports.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "host/devices.h"

namespace rdmacg::host {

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
  const std::string state = read_value(folder + "/state");  // "4: ACTIVE"
  if (state.empty()) return std::nullopt;
  Port port{std::string(trimmed(std::string_view(state).substr(state.find(':') + 1))),
            read_value(folder + "/link_layer") == "Ethernet", list_folder(folder + "/gids").size()};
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

}  // namespace rdmacg::host
