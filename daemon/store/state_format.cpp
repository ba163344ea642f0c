#include "daemon/store/state_format.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/text.h"

namespace rdmacg::store {
namespace {

// Format 2 has no timelines or labels, and only the first three numbers of a tally.
constexpr int kFormat = 3;

// Lines are written as text and not through a document, since every open and refusal writes some.
std::string quoted(const std::string& text) { return to_text(Json(text)); }

// {"KEY":VALUE,...}, without the resources for which `value_of` returns no text.
template <typename ValueOf>
std::string by_resource(const ValueOf& value_of) {
  std::string text = "{";
  for (const Resource resource : kResources) {
    const std::string value = value_of(resource);
    if (value.empty()) continue;
    text.append(text.size() == 1 ? "\"" : ",\"").append(key_of(resource)).append("\":").append(value);
  }
  return text + "}";
}

std::string counts_text(const PerResource<std::optional<Count>>& counts) {
  return by_resource([&](Resource resource) { return counts[resource] ? std::to_string(*counts[resource]) : ""; });
}

Resource resource_of(const std::string& key) { return policy::parse_resource(key).value(); }

template <typename T>
PerResource<T> counts_from(const Json& object) {
  PerResource<T> counts;
  for (const auto& [key, count] : object.items()) counts[resource_of(key)] = count.template get<Count>();
  return counts;
}

PerResource<ledger::Tally> tallies_from(const Json& object) {
  PerResource<ledger::Tally> tallies;
  for (const auto& [key, tally] : object.items()) {
    const bool has_all = tally.size() > 3;
    tallies[resource_of(key)] = {tally.at(0), tally.at(1), tally.at(2), tally.at(has_all ? 3 : 0),
                                 has_all ? tally.at(4).get<Count>() : 0};
  }
  return tallies;
}

model::JobFacts facts_from(const Json& record) {
  return {record.value("labels", model::Labels()), text_field(record, "request")};
}

void put_facts(Json& record, const model::JobFacts& facts) {
  if (!facts.labels.empty()) record["labels"] = facts.labels;
  if (!facts.request.empty()) record["request"] = facts.request;
}

SavedGroup group_from(const Json& record) {
  SavedGroup group{.id = record.at("group"),
                   .cgroup_id = record.value("cgroup_id", record.at("group")),
                   .parent = record.at("parent"),
                   .name = record.at("name"),
                   .is_run = record.at("run"),
                   .gone = record.at("gone"),
                   .root_only = record.at("root_only"),
                   .used_directly = record.at("direct"),
                   .job = record.at("job"),
                   .users = record.at("users"),
                   .started = parse_time(record.at("started")),
                   .cpus = optional_field<Count>(record, "cpus"),
                   .facts = facts_from(record),
                   .first_cpus = optional_field<Count>(record, "first_cpus"),
                   .ended = parse_time(text_field(record, "recorded_end"))};
  for (const Json& saved : record.at("set")) {
    group.overrides.push_back(
        {saved.at("device"), policy::parse_assignments(saved.at("limits")).value(), saved.contains("rescue")});
  }
  return group;
}

SavedAccount account_from(const Json& record, std::uint32_t device) {
  SavedAccount account{record.at("account"), record.at("in"),  device,
                       record.at("pid"),     record.at("uid"), record.at("command")};
  if (record.contains("held")) account.last_counts = {record.at("driver"), counts_from<Count>(record.at("held"))};
  return account;
}

// Records of a group that is not there are ignored by their readers, so only the group is erased.
bool replay_removal(SavedState& state, const Json& record) {
  if (record.contains("ended")) state.accounts.erase(record.at("ended").get<std::uint64_t>());
  if (record.contains("dropped")) state.groups.erase(record.at("in").get<std::uint64_t>());
  return record.contains("ended") || record.contains("dropped");
}

void replay(SavedState& state, const Json& record) {
  if (record.contains("group")) {
    state.groups[record.at("group")] = group_from(record);
  } else if (record.contains("account")) {
    state.accounts[record.at("account")] = account_from(record, record.at("on"));
  } else if (record.contains("budget")) {
    const SavedBudget budget{record.at("budget"), record.at("on"), tallies_from(record.at("tallies")),
                             counts_from<std::optional<Count>>(record.at("entitled"))};
    state.budgets[{budget.group, budget.device}] = budget;
  } else if (record.contains("labelled")) {
    state.jobs[record.at("labelled")] = {record.at("labelled"), record.at("sluid"), record.at("turn"),
                                         facts_from(record)};
  } else if (record.contains("unlabelled")) {
    state.jobs.erase(record.at("unlabelled").get<std::string>());
  } else if (record.contains("timeline")) {
    record.at("use").get_to(state.timelines[record.at("timeline")]);
  } else if (record.contains("backstop")) {
    SavedBackstop backstop{record.at("backstop"), record.at("on")};
    for (const auto& [key, limit] : record.at("written").items()) {
      backstop.written[resource_of(key)] = {optional_field<Count>(limit, "ours"),
                                            optional_field<Count>(limit, "theirs")};
    }
    state.backstops[{backstop.group, backstop.device}] = backstop;
  } else if (record.contains("device")) {
    SavedDevice device{record.at("device"), record.at("name"), {record.at("number"), record.at("inode")}};
    if (!record.at("tables").is_null()) device.tables = counts_from<std::optional<Count>>(record.at("tables"));
    device.model = text_field(record, "model");
    state.devices[device.id] = device;
  } else if (!replay_removal(state, record) && !record.contains("wrote_unsafe_backstop")) {
    throw std::invalid_argument("no format has such a record");
  }
}

// Format 1 names its devices, keeps budgets and backstops in the group's record, and has a record for each refusal.
class FirstFormat {
 public:
  explicit FirstFormat(SavedState& state) : state_(state) {}

  void replay(const Json& record) {
    if (record.contains("group")) {
      replay_group(record);
    } else if (record.contains("account")) {
      state_.accounts[record.at("account")] = account_from(record, device_id(record.at("device")));
    } else if (!replay_removal(state_, record)) {
      replay_refusal(record);
    }
  }

 private:
  std::uint32_t device_id(const std::string& name) {
    const auto [entry, is_new] = ids_.try_emplace(name, static_cast<std::uint32_t>(ids_.size()));
    if (is_new) state_.devices[entry->second] = {entry->second, name};
    return entry->second;
  }

  SavedBudget& budget(std::uint64_t group, std::uint32_t device) {
    return state_.budgets.try_emplace({group, device}, SavedBudget{group, device}).first->second;
  }

  void replay_group(const Json& record) {
    const std::uint64_t id = record.at("group");
    state_.groups[id] = group_from(record);
    for (const auto& [name, tallies] : record.at("tallies").items()) {
      SavedBudget& saved = budget(id, device_id(name));
      saved.tallies = tallies_from(tallies);
      saved.entitlements = counts_from<std::optional<Count>>(record.at("entitled").at(name));
    }
    state_.backstops.erase(state_.backstops.lower_bound({id, 0}), state_.backstops.lower_bound({id + 1, 0}));
    for (const auto& [name, value] : record.at("backstop").items()) {
      SavedBackstop backstop{id, device_id(name)};
      const std::string keys = value;
      for (const std::string_view key : split(keys, " ")) backstop.written[resource_of(std::string(key))] = {};
      state_.backstops[{id, backstop.device}] = backstop;
    }
  }

  void replay_refusal(const Json& record) {
    const std::uint32_t device = device_id(record.at("device"));
    const Resource resource = resource_of(record.at("refused"));
    std::set<std::uint64_t> seen;  // the root is its own parent
    for (std::uint64_t id = record.at("in"); state_.groups.contains(id) && seen.insert(id).second;
         id = state_.groups.at(id).parent) {
      ledger::Tally& tally = budget(id, device).tallies[resource];
      ++(record.at("observed") ? tally.would_refuse : tally.refused);
    }
  }

  SavedState& state_;
  std::map<std::string, std::uint32_t> ids_;
};

}  // namespace

std::string header_line(const StateScope& scope) {
  return to_text({{"format", kFormat}, {"boot", scope.boot}, {"hierarchy", scope.hierarchy}}) + "\n";
}

std::string line_of(const SavedDevice& device) {
  return fmt::format("{{\"device\":{},\"name\":{},\"number\":{},\"inode\":{},\"tables\":{},\"model\":{}}}\n", device.id,
                     quoted(device.name), device.identity.number, device.identity.inode,
                     device.tables ? counts_text(*device.tables) : "null", quoted(device.model));
}

std::string line_of(const SavedGroup& group) {
  Json overrides = Json::array();
  for (const SavedOverride& each : group.overrides) {
    overrides.push_back({{"device", each.device}, {"limits", policy::to_assignments(each.limits)}});
    if (each.opens_reserve) overrides.back()["rescue"] = true;
  }
  Json record{{"group", group.id},
              {"cgroup_id", group.cgroup_id},
              {"parent", group.parent},
              {"name", group.name},
              {"run", group.is_run},
              {"gone", group.gone},
              {"root_only", group.root_only},
              {"direct", group.used_directly},
              {"job", group.job},
              {"users", group.users},
              {"started", group.started ? format_time(*group.started) : ""},
              {"cpus", or_null(group.cpus)},
              {"first_cpus", or_null(group.first_cpus)},
              {"set", overrides}};
  put_facts(record, group.facts);
  if (group.ended) record["recorded_end"] = format_time(*group.ended);
  return to_text(record) + "\n";
}

std::string line_of(const SavedJob& job) {
  Json record{{"labelled", job.id}, {"sluid", job.sluid}, {"turn", job.turn}};
  put_facts(record, job.facts);
  return to_text(record) + "\n";
}

std::string job_ended_line(const std::string& job) { return fmt::format("{{\"unlabelled\":{}}}\n", quoted(job)); }

std::string line_of(const SavedBudget& budget) {
  const std::string tallies = by_resource([&](Resource resource) {
    const ledger::Tally& tally = budget.tallies[resource];
    return tally == ledger::Tally{} ? ""
                                    : fmt::format("[{},{},{},{},{}]", tally.peak, tally.refused, tally.would_refuse,
                                                  tally.created, tally.held_at_end);
  });
  return fmt::format("{{\"budget\":{},\"on\":{},\"tallies\":{},\"entitled\":{}}}\n", budget.group, budget.device,
                     tallies, counts_text(budget.entitlements));
}

std::string line_of(const SavedAccount& account) {
  std::string last_counts;
  if (const auto& last = account.last_counts) {
    last_counts = fmt::format(",\"driver\":{},\"held\":{}", last->driver_id,
                              by_resource([&](Resource resource) { return std::to_string(last->held[resource]); }));
  }
  return fmt::format("{{\"account\":{},\"in\":{},\"on\":{},\"pid\":{},\"uid\":{},\"command\":{}{}}}\n", account.id,
                     account.group, account.device, account.pid, account.uid, quoted(account.command), last_counts);
}

std::string line_of(const SavedTimeline& timeline) {
  return to_text({{"timeline", timeline.group}, {"use", timeline.timeline}}) + "\n";
}

std::string dropped_line(std::uint64_t group) { return fmt::format("{{\"dropped\":true,\"in\":{}}}\n", group); }

std::string ended_line(std::uint64_t account) { return fmt::format("{{\"ended\":{}}}\n", account); }

std::string hierarchy_of_state(std::string_view text) {
  const Json header = Json::parse(text.substr(0, text.find('\n')), nullptr, false);
  return header.is_object() && header.value("hierarchy", Json()).is_string() ? text_field(header, "hierarchy") : "";
}

ParsedState parse_state(std::string_view text, const StateScope& scope) {
  const auto lines = split(text, "\n");
  if (lines.empty()) return {};
  Json header = Json::parse(lines.front(), nullptr, false);
  if (!header.is_object() || !header["format"].is_number_unsigned() || !header["boot"].is_string()) {
    return {{}, "its first line is damaged, so none of it was used"};
  }
  if (header["boot"] != scope.boot || header["hierarchy"] != scope.hierarchy) return {};
  if (header["format"] > kFormat) return {{}, "it is from a later rdmacg, so none of it was used"};

  ParsedState parsed;
  parsed.state.is_from_first_release = header["format"] == 1;
  FirstFormat first_format(parsed.state);
  std::size_t damaged = 0;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    try {
      const Json record = Json::parse(lines[i]);
      parsed.state.is_from_first_release ? first_format.replay(record) : replay(parsed.state, record);
    } catch (const std::exception&) {
      ++damaged;
    }
  }
  if (damaged != 0) parsed.problem = fmt::format("{} of its {} lines are damaged", damaged, lines.size());
  return parsed;
}

}  // namespace rdmacg::store
