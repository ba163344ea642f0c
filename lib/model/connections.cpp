#include "model/connections.h"

#include <cstring>

#include "model/json_fields.h"

namespace rdmacg::model {

std::string exit_text(const Exit& exit) {
  if (exit.signal) return fmt::format("was ended by signal {} ({})", *exit.signal, strsignal(*exit.signal));
  return exit.status ? fmt::format("exited with status {}", *exit.status) : "closed its device";
}

constexpr std::array kPortChangeNames{"state", "lid", "gid"};

void to_json(Json& json, const PortChange& change) {
  json = {{"time", format_time(change.time)},
          {"port", change.port},
          {"what", change.what},
          {"kind", kPortChangeNames.at(static_cast<std::size_t>(change.kind))}};
}

void from_json(const Json& json, PortChange& change) {
  change = {time_field(json, "time"), json.at("port"), json.at("what"),
            enum_named(kPortChangeNames, text_field(json, "kind"), PortChange::Kind::state)};
}

void to_json(Json& json, const Connections& connections) {
  json = {{"addresses", connections.addresses},       {"peers", Json::array()},
          {"more_peers", connections.has_more_peers}, {"exits", Json::array()},
          {"port_changes", connections.port_changes}, {"port_errors", connections.port_errors}};
  for (const Peer& peer : connections.peers)
    json["peers"].push_back({{"address", peer.address}, {"time", format_time(peer.time)}});
  for (const Exit& exit : connections.exits) {
    json["exits"].push_back({{"time", format_time(exit.time)},
                             {"pid", exit.pid},
                             {"command", exit.command},
                             {"status", or_null(exit.status)},
                             {"signal", or_null(exit.signal)}});
  }
}

void from_json(const Json& json, Connections& connections) {
  connections = {.has_more_peers = json.at("more_peers")};
  json.at("addresses").get_to(connections.addresses);
  json.at("port_changes").get_to(connections.port_changes);
  json.at("port_errors").get_to(connections.port_errors);
  for (const Json& peer : json.at("peers")) connections.peers.push_back({peer.at("address"), time_field(peer, "time")});
  for (const Json& exit : json.at("exits")) {
    connections.exits.push_back({time_field(exit, "time"), exit.at("pid"), exit.at("command"),
                                 optional_field<int>(exit, "status"), optional_field<int>(exit, "signal")});
  }
}

}  // namespace rdmacg::model
