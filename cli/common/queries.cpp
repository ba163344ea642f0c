#include "cli/common/queries.h"

#include <simdjson.h>

#include "cli/common/client.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kRecordsInPage = 500;

// Reads a list from its highest id down, for as long as `take_page` returns true. A page comes oldest first. The first
// is no longer than `expected`, so that a short question is cheap.
template <typename Record, typename TakePage>
void read_pages(const char* method, const char* list, Json parameters, std::size_t expected,
                Record (*read)(const model::JsonView&), const TakePage& take_page,
                const std::function<void(const model::JsonView&)>& on_reply = {}) {
  for (std::size_t limit = std::min(expected, kRecordsInPage); limit != 0; limit = kRecordsInPage) {
    parameters["limit"] = limit;
    std::vector<Record> page;
    call(method, parameters, Replies::one, [&](const model::JsonView& reply) {
      for (const model::JsonView each : simdjson::dom::array(reply[list])) page.push_back(read(each));
      if (on_reply) on_reply(reply);
    });
    if (page.empty()) return;
    parameters["before"] = page.front().id;
    if (!take_page(page) || page.size() < limit) return;
  }
}

model::Event read_event(const model::JsonView& json) { return model::tree_of(json).get<model::Event>(); }

}  // namespace

void each_event(const Json& parameters, std::size_t count, const Visit<model::Event>& visit) {
  read_pages("ListEvents", "events", parameters, count, read_event, [&](std::vector<model::Event>& page) {
    for (auto event = page.rbegin(); event != page.rend() && count != 0; ++event, --count) visit(*event);
    return count != 0;
  });
}

// The daemon lists by id, which is the microsecond at which it wrote the record. That is never before the end, and
// can be long after it. So the search goes on until the ids are older than every end that it has kept.
Count each_finished(const Json& parameters, std::size_t count, const Visit<model::Finished>& visit) {
  std::map<std::pair<WallTime, std::int64_t>, model::Finished, std::greater<>> kept;
  const auto take_page = [&](std::vector<model::Finished>& page) {
    if (count == kAllRecords) {
      std::for_each(page.rbegin(), page.rend(), visit);
      return true;
    }
    const std::int64_t lowest_id = page.front().id;
    for (model::Finished& record : page) {
      const std::pair place(record.ended, record.id);
      kept[place] = std::move(record);
    }
    while (kept.size() > count) kept.erase(std::prev(kept.end()));
    return kept.size() < count || lowest_id > kept.rbegin()->second.ended.time_since_epoch().count();
  };
  Count lost = 0;
  const auto note_lost = [&](const model::JsonView& reply) {
    if (std::uint64_t number = 0; reply["lost_records"].get(number) == simdjson::SUCCESS) lost = number;
  };
  // One more than is wanted mostly shows that the search is over.
  read_pages("ListHistory", "history", parameters, count == 0 ? 0 : std::min(count, kRecordsInPage) + 1,
             model::read_finished, take_page, note_lost);
  for (auto& [place, record] : kept) visit(record);
  return lost;
}

std::vector<model::Event> newest_events(const Filter& filter, std::size_t count) {
  std::vector<model::Event> events;
  each_event(filter.parameters(), count, [&](model::Event& event) { events.push_back(std::move(event)); });
  std::reverse(events.begin(), events.end());
  return events;
}

std::vector<model::Finished> newest_with_timelines(const Filter& filter, std::size_t count) {
  Json parameters = filter.parameters();
  parameters["timeline"] = true;
  std::vector<model::Finished> records;
  each_finished(parameters, count, [&](model::Finished& record) { records.push_back(std::move(record)); });
  std::reverse(records.begin(), records.end());
  return records;
}

LiveNode each_live_group(const Filter& target, const Visit<model::GroupReport>& visit, Timelines timelines) {
  Json parameters = target.target_parameters();
  parameters.update({{"brief", true}, {"timeline", timelines == Timelines::with}});
  LiveNode node;
  call("Status", parameters, Replies::pages, [&](const model::JsonView& page) {
    for (const model::JsonView each : simdjson::dom::array(page["cgroups"])) {
      model::GroupReport group = model::read_group(each);
      visit(group);
    }
    Json rest = Json::object();
    for (const auto member : simdjson::dom::object(page)) {
      if (!member.value.is_array()) rest[std::string(member.key)] = model::tree_of(member.value);
    }
    node = {rest.get<model::MeterTraits>(), rest.at("disabled")};
  });
  return node;
}

void each_visible_group(const Filter& target, const Visit<model::GroupReport>& visit, Timelines timelines) {
  try {
    each_live_group(target, visit, timelines);
  } catch (const DaemonError& error) {
    if (error.kind == DaemonError::Kind::other) throw;
  }
}

LiveGroups live_groups(const Filter& target) {
  LiveGroups live;
  live.node = each_live_group(target, [&](model::GroupReport& group) { live.groups.push_back(std::move(group)); });
  return live;
}

std::vector<model::ProcessReport> processes_of(const Filter& target) {
  return call("ListProcesses", target.target_parameters()).at("processes").get<std::vector<model::ProcessReport>>();
}

std::vector<model::DeviceUse> device_uses() { return device_uses(call("ListDevices"), {}); }

std::vector<model::DeviceUse> device_uses(const Json& reply, const Filter& filter) {
  auto devices = reply.at("devices").get<std::vector<model::DeviceUse>>();
  std::erase_if(devices, [&](const model::DeviceUse& device) { return !filter.takes_device(device.name); });
  if (filter.device && devices.empty()) throw Error("no device matches " + *filter.device);
  return devices;
}

model::Description describe_daemon() { return call("Describe").get<model::Description>(); }

model::AuditReport quick_audit() { return call("Audit", {{"quick", true}}).get<model::AuditReport>(); }

// No run has that id, so the reply lists no group.
model::MeterTraits meter_in_charge() { return live_groups({.run = "none"}).node.meter; }

}  // namespace rdmacg::cli
