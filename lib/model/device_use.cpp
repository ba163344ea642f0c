#include "model/device_use.h"

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

constexpr std::array kCapacitySources{"advertised", "policy", "measured", "learned"};

}  // namespace

const char* name_of(CapacityFrom source) { return kCapacitySources.at(static_cast<std::size_t>(source)); }

CapacityFrom capacity_from(const std::string& name) {
  return enum_named(kCapacitySources, name, CapacityFrom::advertised);
}

void hide_others(uid_t viewer, std::vector<Holder>& holders) {
  for (Holder& holder : holders) {
    if (holder.identity && holder.identity->uid != viewer) holder.identity.reset();
  }
}

void to_json(Json& json, const Holder& holder) {
  json = {{"count", holder.count}};
  if (!holder.identity) return;
  const Holder::Identity& who = *holder.identity;
  json.update({{"cgroup", who.cgroup},
               {"job", or_null(who.job)},
               {"uid", who.uid},
               {"pid", who.pid},
               {"command", who.command},
               {"metered", who.metered}});
}

void from_json(const Json& json, Holder& holder) {
  holder = {json.at("count")};
  if (!json.contains("pid")) return;
  holder.identity = {json.at("cgroup"), text_field(json, "job"), json.at("uid"),
                     json.at("pid"),    json.at("command"),      json.at("metered")};
}

void to_json(Json& json, const Pool& pool) {
  json = {{"size", pool.size},
          {"used", pool.used},
          {"guaranteed", pool.guaranteed},
          {"assigned", pool.assigned},
          {"shortfall", pool.shortfall()},
          {"observed", pool.is_observed},
          {"holders", pool.holders}};
}

void from_json(const Json& json, Pool& pool) {
  pool = {json.at("size"), json.at("used"), json.at("guaranteed"), json.at("assigned"), json.at("observed")};
  json.at("holders").get_to(pool.holders);
}

void to_json(Json& json, const TableUse& use) {
  json = {{"used", use.used},
          {"kernel", use.kernel},
          {"capacity", or_null(use.capacity)},
          {"capacity_from", use.capacity ? Json(name_of(use.capacity_from)) : Json()},
          {"advertised", or_null(use.advertised)},
          {"ceiling", or_null(use.ceiling)},
          {"reserve", use.reserve},
          {"lower_bound", use.is_lower_bound},
          {"kernel_clients", use.kernel_clients}};
  if (use.pool) json["pool"] = *use.pool;
}

void from_json(const Json& json, TableUse& use) {
  use = {json.at("used"),
         json.at("kernel"),
         optional_field<Count>(json, "capacity"),
         optional_field<Count>(json, "advertised"),
         optional_field<Count>(json, "ceiling"),
         json.at("reserve"),
         json.at("lower_bound")};
  json.at("kernel_clients").get_to(use.kernel_clients);
  use.pool = optional_field<Pool>(json, "pool");
  // Release 0.3.0 had only two sources, and did not name them.
  use.capacity_from = json.contains("capacity_from")   ? capacity_from(text_field(json, "capacity_from"))
                      : use.capacity == use.advertised ? CapacityFrom::advertised
                                                       : CapacityFrom::policy;
}

void to_json(Json& json, const DeviceUse& device) {
  json = {{"name", device.name}, {"driver", or_null(device.driver)}};
  if (device.max_qp_wr != 0) json["max_qp_wr"] = device.max_qp_wr;
  for (const Resource resource : kResources) {
    Json& table = json["resources"][key_of(resource)] = device.tables[resource];
    table["holders"] = device.holders[resource];
  }
}

void from_json(const Json& json, DeviceUse& device) {
  device = {json.at("name"), text_field(json, "driver")};
  device.max_qp_wr = json.value("max_qp_wr", Count{0});
  for (const auto& [key, table] : json.at("resources").items()) {
    const auto resource = resource_named(key);
    if (!resource) continue;
    table.get_to(device.tables[*resource]);
    table.at("holders").get_to(device.holders[*resource]);
  }
}

}  // namespace rdmacg::model
