// How full a device's tables are, and who holds them.
#pragma once

#include <sys/types.h>

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "protocol/resource.h"

namespace rdmacg::model {

// A job, or else a cgroup, that holds some of a resource.
struct Holder {
  struct Identity {
    std::string cgroup;
    std::string job;
    uid_t uid = 0;
    pid_t pid = 0;  // of its largest process
    std::string command;
    bool metered = true;

    bool operator==(const Identity&) const = default;
  };

  Count count = 0;
  std::optional<Identity> identity;  // hidden from other users

  bool operator==(const Holder&) const = default;
};

inline constexpr std::size_t kListedHolders = 5;

void hide_others(uid_t viewer, std::vector<Holder>& holders);

// The kernel and firmware keep some entries for themselves.
constexpr bool is_full(Count used, Count size) { return used >= size - size / 50; }
constexpr bool is_nearly_full(Count used, Count size) { return used >= size - size / 10; }

enum class CapacityFrom { advertised, policy, measured, learned };

const char* name_of(CapacityFrom source);
// A name from a later release counts as advertised.
CapacityFrom capacity_from(const std::string& name);

// Of a table that has a guarantee.
struct Pool {
  Count size = 0;
  Count used = 0;
  Count guaranteed = 0;
  Count assigned = 0;  // of that, to workloads
  bool is_observed = false;
  std::vector<Holder> holders;  // the largest, with what each holds beyond its part

  [[nodiscard]] Count room() const { return size - std::min(size, used); }
  [[nodiscard]] Count unassigned() const { return guaranteed - std::min(guaranteed, assigned); }
  // What was there before the guarantee came. Parts may fall short by so much until it has gone.
  [[nodiscard]] Count shortfall() const { return used - std::min(used, size); }

  bool operator==(const Pool&) const = default;
};

struct TableUse {
  Count used = 0;                   // by processes and by the kernel
  Count kernel = 0;                 // by its own clients, as last sampled
  std::optional<Count> capacity;    // the policy's, or else the one that was found, or else as advertised
  std::optional<Count> advertised;  // by the driver
  std::optional<Count> ceiling;     // the use at which the device has refused, if that was below its capacity
  Count reserve = 0;
  bool is_lower_bound = false;  // processes without the shim may hold more
  std::map<std::string, Count> kernel_clients;
  CapacityFrom capacity_from = CapacityFrom::advertised;
  std::optional<Pool> pool;

  // What fullness is measured against.
  [[nodiscard]] std::optional<Count> size() const { return tighter(capacity, ceiling); }

  bool operator==(const TableUse&) const = default;
};

struct DeviceUse {
  std::string name;
  std::string driver;
  PerResource<TableUse> tables;
  PerResource<std::vector<Holder>> holders;  // the largest
  Count max_qp_wr = 0;                       // 0 if it is unknown
};

void to_json(nlohmann::json& json, const Holder& holder);
void from_json(const nlohmann::json& json, Holder& holder);
void to_json(nlohmann::json& json, const Pool& pool);
void from_json(const nlohmann::json& json, Pool& pool);
void to_json(nlohmann::json& json, const TableUse& use);
void from_json(const nlohmann::json& json, TableUse& use);
void to_json(nlohmann::json& json, const DeviceUse& device);
void from_json(const nlohmann::json& json, DeviceUse& device);

}  // namespace rdmacg::model
