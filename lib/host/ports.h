// A device's port and its addresses, as sysfs shows them. Reading them can wait for firmware.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace rdmacg::host {

using Gid = std::array<std::uint8_t, 16>;

bool is_ipv4(const Gid& gid);
inline bool is_link_local(const Gid& gid) { return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80; }
// An IPv4 address in its usual form, and any other as IPv6.
std::string gid_text(const Gid& gid);

struct Port {
  struct Address {
    Gid gid;
    std::string type;         // such as "RoCE v2"
    std::string interface;    // empty on InfiniBand
    bool is_foreign = false;  // of another network namespace than the process in question
  };

  std::string state;  // such as "ACTIVE" or "DOWN"
  bool is_ethernet = false;
  std::size_t gid_table_size = 0;
  std::map<std::size_t, Address> addresses;  // by GID index, without the empty entries
};

// Empty if sysfs does not show it.
std::optional<Port> read_port(const std::string& device, unsigned number);

// Those of hw_counters that tell of connections in trouble.
inline constexpr std::array kErrorCounters{"retry_exceeded_err",
                                           "retry_rnr_exceeded_err",  // rxe
                                           "max_retry_exceeded",      // bnxt_re
                                           "req_transport_retries_exceeded",
                                           "req_rnr_retries_exceeded",  // mlx5, on newer kernels and firmware
                                           "req_cqe_error",
                                           "req_cqe_flush_error",
                                           "req_remote_access_errors",
                                           "req_remote_invalid_request",
                                           "local_ack_timeout_err",
                                           "rnr_nak_retry_err",
                                           "resp_remote_access_errors",
                                           "resp_local_length_error"};

// What is cheap to read again and again.
struct PortHealth {
  std::string state;
  std::uint64_t lid = 0;
  std::map<std::string, std::uint64_t> errors;  // of kErrorCounters
};

// By the port's number.
std::map<unsigned, PortHealth> read_health(const std::string& device);

// The IP addresses in a process's network namespace, as GIDs. Empty if it has ended.
std::set<Gid> addresses_seen_by(pid_t pid);

// The inode of that namespace, or 0.
std::uint64_t network_of(pid_t pid);

}  // namespace rdmacg::host
