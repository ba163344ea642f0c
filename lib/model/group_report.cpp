#include "model/group_report.h"

#include <utility>

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

constexpr std::array kKindNames{"cgroup", "job", "run"};

void write_usage(ObjectWriter& object, const Usage& usage, bool is_live) {
  if (is_live) object.number("current", usage.current);
  object.number("peak", usage.peak);
  object.number("limit", usage.limit);
  object.number("effective_limit", usage.effective_limit);
  object.number("refused", usage.refused);
  if (usage.created) object.number("created", usage.created);
  if (usage.held_at_end && !is_live) object.number("held_at_end", usage.held_at_end);
  if (usage.held_seconds) object.number("held_seconds", usage.held_seconds);
  if (usage.kernel_limit) object.number("kernel_limit", usage.kernel_limit);
  if (usage.observed_limit || usage.would_refuse != 0) {
    object.number("observed_limit", usage.observed_limit);
    object.number("would_refuse", usage.would_refuse);
  }
}

Usage usage_from(const Json& json) {
  Usage usage{.peak = json.at("peak"), .refused = json.at("refused")};
  for (const auto& [key, value] : json.items()) {
    if (value.is_number()) read_figure(usage, key, value);
  }
  return usage;
}

void write_rule(JsonText& text, const RuleMatch& rule) {
  write_object(text, [&](ObjectWriter& object) {
    object.string("cgroup", rule.cgroup);
    object.string("device", rule.device);
    object.string("mode", mode_name(rule.observes));
    if (!rule.match.empty()) object.member("match").append(to_text(rule.match));
    if (rule.may_use_reserve) object.flag("may_use_reserve");
  });
}

void write_rules(JsonText& text, const std::vector<RuleMatch>& rules) {
  text.push_back('[');
  for (const RuleMatch& rule : rules) {
    if (&rule != rules.data()) text.push_back(',');
    write_rule(text, rule);
  }
  text.push_back(']');
}

void write_device(ObjectWriter& device, const DeviceUsage& usage, bool is_live, bool brief) {
  for (const Resource resource : kResources) {
    if (!usage[resource] || (brief && usage[resource]->is_blank())) continue;
    write_object(device.member(key_of(resource)),
                 [&](ObjectWriter& figures) { write_usage(figures, *usage[resource], is_live); });
  }
}

void write_labels(JsonText& text, const Labels& labels) {
  write_object(text, [&](ObjectWriter& object) {
    for (const auto& [key, value] : labels) object.string_named(key, value);
  });
}

void write_group(ObjectWriter& object, const GroupReport& report, bool is_live, bool brief = false) {
  object.string(is_live ? "path" : "cgroup", report.path);
  object.string("kind", name_of(report.kind));
  object.string_or_null("job", report.job.label());
  object.string_or_null("sluid", report.job.sluid);
  if (!report.job.alias.empty()) object.string("alias", report.job.alias);
  write_labels(object.member("labels"), report.labels);
  if (!report.request.empty()) object.string("request", report.request);
  if (report.cpus) object.number("cpus", report.cpus);
  if (report.overlaps) object.flag("overlaps");
  object.number("uid", report.uid);
  object.string_or_null("started", report.started ? format_time(*report.started) : "");
  object.string_or_null("preset", report.preset);
  write_rules(object.member("rules"), report.rules);
  if (report.timeline) object.member("timeline").append(to_text(*report.timeline));
  write_object(object.member("devices"), [&](ObjectWriter& devices) {
    for (const auto& entry : report.devices) {
      write_object(devices.member_named(entry.first),
                   [&](ObjectWriter& device) { write_device(device, entry.second, is_live, brief); });
    }
  });
}

// Release 0.1.0 did not state the kind.
GroupKind implied_kind(const GroupReport& report) {
  if (contains(report.path, "/@run-")) return GroupKind::run;
  return !report.job.empty() && report.preset.ends_with("-job") ? GroupKind::job : GroupKind::cgroup;
}

GroupReport group_from(const Json& json, const char* path_key) {
  GroupReport report{.path = json.at(path_key),
                     .job = job_fields(json),
                     .uid = optional_field<uid_t>(json, "uid"),
                     .started = parse_time(text_field(json, "started")),
                     .preset = text_field(json, "preset"),
                     .labels = json.value("labels", Labels()),
                     .request = text_field(json, "request"),
                     .cpus = optional_field<Count>(json, "cpus"),
                     .overlaps = json.value("overlaps", false)};
  report.job.cluster = cluster_in(report.labels);
  const std::string kind = text_field(json, "kind");
  report.kind = kind.empty() ? implied_kind(report) : group_kind_named(kind);
  json.at("rules").get_to(report.rules);
  report.timeline = optional_field<Timeline>(json, "timeline");
  for (const auto& [name, figures] : json.at("devices").items()) {
    DeviceUsage& usage = report.devices[name];
    for (const auto& [key, value] : figures.items()) {
      if (const auto resource = resource_named(key)) usage[*resource] = usage_from(value);
    }
  }
  return report;
}

// Takes the parser's events. It builds a tree as the parser would, except of the groups' figures, which are
// most of a reply. A group leaves the tree as soon as it is whole.
class StatusReader final : public nlohmann::json_sax<Json> {
 public:
  StatusReader(Json& reply, const std::function<void(GroupReport)>& visit) : reply_(reply), visit_(visit) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool number_unsigned(std::uint64_t value) override {
    if (in_devices_ == kUsage && usage_ != nullptr) read_figure(*usage_, key_, value);
    return add(value);
  }

  bool key(std::string& name) override {
    key_.swap(name);
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (in_devices_ == 0) {
      const bool is_devices = is_in_group() && key_ == "devices";
      Json& object = place() = Json::object();
      is_devices ? void(in_devices_ = kDevices) : open_.push_back(&object);
    } else if (++in_devices_ == kDevice) {
      device_ = &devices_[key_];
    } else if (in_devices_ == kUsage && device_ != nullptr) {
      if (const auto resource = resource_named(key_)) usage_ = &(*device_)[*resource].emplace();
    }
    return true;
  }

  bool end_object() override {
    if (!is_in_group() || in_devices_ != 0) return end_array();
    GroupReport report = group_from(*open_.back(), "path");
    report.devices = std::exchange(devices_, {});
    open_.pop_back();
    groups_->clear();
    visit_(std::move(report));
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (in_devices_ != 0) {
      ++in_devices_;
      return true;
    }
    open_.push_back(&(place() = Json::array()));
    if (open_.size() == kGroups && key_ == "cgroups") groups_ = open_.back();
    return true;
  }

  bool end_array() override {
    if (in_devices_ == kUsage) usage_ = nullptr;
    if (in_devices_ == kDevice) device_ = nullptr;
    in_devices_ == 0 ? open_.pop_back() : void(--in_devices_);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    throw std::invalid_argument(error.what());
  }

 private:
  // Depths: of the list in {"parameters": {"cgroups": [...]}}, and of the objects from a group's "devices" down.
  static constexpr std::size_t kGroups = 3;
  static constexpr int kDevices = 1;
  static constexpr int kDevice = 2;
  static constexpr int kUsage = 3;

  [[nodiscard]] bool is_in_group() const { return open_.size() == kGroups + 1 && open_[kGroups - 1] == groups_; }

  Json& place() {
    if (open_.empty()) return reply_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  template <typename Value>
  bool add(const Value& value) {
    if (in_devices_ == 0) place() = value;
    return true;
  }

  Json& reply_;
  const std::function<void(GroupReport)>& visit_;
  std::vector<Json*> open_;
  Json* groups_ = nullptr;
  std::string key_;
  int in_devices_ = 0;  // how deep
  std::map<std::string, DeviceUsage> devices_;
  DeviceUsage* device_ = nullptr;
  Usage* usage_ = nullptr;
};

}  // namespace

void read_figure(Usage& usage, std::string_view key, Count value) {
  if (key == "current") usage.current = value;
  if (key == "peak") usage.peak = value;
  if (key == "limit") usage.limit = value;
  if (key == "effective_limit") usage.effective_limit = value;
  if (key == "refused") usage.refused = value;
  if (key == "observed_limit") usage.observed_limit = value;
  if (key == "would_refuse") usage.would_refuse = value;
  if (key == "kernel_limit") usage.kernel_limit = value;
  if (key == "created") usage.created = value;
  if (key == "held_at_end") usage.held_at_end = value;
  if (key == "held_seconds") usage.held_seconds = value;
}

const char* name_of(GroupKind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

GroupKind group_kind_named(std::string_view name) { return enum_named(kKindNames, name, GroupKind::cgroup); }

void to_json(Json& json, const RuleMatch& rule) {
  JsonText text;
  write_rule(text, rule);
  json = Json::parse(text.begin(), text.end());
}

void from_json(const Json& json, RuleMatch& rule) {
  rule = {json.at("cgroup"), json.at("device"), json.at("mode") == mode_name(true), json.value("match", Match()),
          json.value("may_use_reserve", false)};
}

std::string json_text(const GroupReport& report) {
  JsonText text;
  write_object(text, [&](ObjectWriter& object) { write_group(object, report, true); });
  return fmt::to_string(text);
}

Json parse_status_reply(std::string_view text, const std::function<void(GroupReport)>& visit) {
  Json reply;
  StatusReader reader(reply, visit);
  Json::sax_parse(text, &reader);
  return reply;
}

void to_json(Json& json, const GroupReport& report) { json = Json::parse(json_text(report)); }

void from_json(const Json& json, GroupReport& report) { report = group_from(json, "path"); }

std::string json_text(const Finished& record, bool brief) {
  JsonText text;
  write_object(text, [&](ObjectWriter& object) {
    object.number("id", record.id);
    if (!record.origin.empty()) object.string("origin", record.origin);
    object.string("host", record.host);
    if (!record.group.job.empty()) object.string_or_null("cluster", cluster_in(record.group.labels));
    object.string("ended", format_time(record.ended));
    write_group(object, record.group, false, brief);
  });
  return fmt::to_string(text);
}

void to_json(Json& json, const Finished& record) { json = Json::parse(json_text(record, false)); }

void from_json(const Json& json, Finished& record) {
  record = {json.at("id"), json.at("host"), time_field(json, "ended"), group_from(json, "cgroup"),
            text_field(json, "origin")};
}

void to_json(Json& json, const DeviceReport& report) {
  json = {{"name", report.name}};
  for (const Resource resource : kResources) {
    if (info_of(resource).has_table) json["tables"][key_of(resource)] = or_null(report.tables[resource]);
  }
}

void from_json(const Json& json, DeviceReport& report) {
  report.name = json.at("name");
  for (const Resource resource : kResources) {
    report.tables[resource] = optional_field<Count>(json.at("tables"), key_of(resource));
  }
}

}  // namespace rdmacg::model
