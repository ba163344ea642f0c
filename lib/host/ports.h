// A device's port and its addresses, as sysfs shows them. Reading them can wait for firmware.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace rdmacg::host {

using Gid = std::array<std::uint8_t, 16>;

bool is_ipv4(const Gid& gid);
// An IPv4 address in its usual form, and any other as IPv6.
std::string gid_text(const Gid& gid);

struct Port {
  struct Address {
    Gid gid;
    std::string type;       // such as "RoCE v2"
    std::string interface;  // empty on InfiniBand
  };

  std::string state;  // such as "ACTIVE" or "DOWN"
  bool is_ethernet = false;
  std::size_t gid_table_size = 0;
  std::map<std::size_t, Address> addresses;  // by GID index, without the empty entries
};

// Empty if sysfs does not show it.
std::optional<Port> read_port(const std::string& device, unsigned number);

}  // namespace rdmacg::host
