#include "policy/reader.h"

#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <filesystem>
#include <span>

#include "base/files.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/guarantee.h"
#include "policy/presets.h"

namespace rdmacg::policy {
namespace {

using Words = std::vector<std::string>;

// The keys that one kind of object may have.
struct Shape {
  const char* name;  // as messages call it
  Words keys;
};

struct Shapes {
  Shape policy{"a policy",
               {"version", "rules", "devices", "mode", "meter", "on_daemon_loss", "cgroup_hierarchy", "node_cpus",
                "node_gpus", "unsafe_backstops", "$schema"}};
  Shape rule{
      "a rule",
      {"cgroup", "device", "match", "limits", "mode", "backstop", "terminate_after", "may_request", "may_use_reserve"}};
  Shape device{"an entry of \"devices\"", {"device", "capacity", "reserve", "guarantee", "mode"}};
  Shape guarantee{"\"guarantee\"", resource_keys()};
  Shape reserve{"\"reserve\"", resource_keys()};
  Shape may_request{"\"may_request\"", resource_keys()};
  Shape capacity{"\"capacity\"", resource_keys()};
  Shape limits{"\"limits\"", resource_keys()};
  Shape backstop{"\"backstop\"", {"hca_handle", "hca_object"}};
  Shape limit{"a limit", {"per_cpu", "per_gpu", "min"}};
};

// Stops at the first problem by throwing it; parse_file catches it.
class FileReader {
 public:
  FileReader(const std::string& path, const LineIndex& lines) : lines_(lines), name_(from_bytes(path)) {
    file_.path = path;
  }

  File read(const JsonValue& root) {
    // The version comes first: a later format may have keys that mean nothing to us.
    for (const JsonValue& member : root.children) {
      if (lower_case(trimmed(member.key)) == "version" &&
          check(member, parse_count(Resource::qp, scalar(member))) != 1) {
        throw Problem{member.offset, fmt::format("this rdmacg reads policy version 1, not {}", member.text)};
      }
    }
    each_member(root, shapes_.policy, [&](std::string_view key, const JsonValue& value) {
      if (key == "rules") read_rules(value);
      if (key == "devices") read_devices(value);
      if (key == "mode") file_.mode = read_mode(value);
      if (key == "on_daemon_loss")
        file_.on_daemon_loss = choose(value, {"allow", "deny"}) == "deny" ? OnLoss::deny : OnLoss::allow;
      if (key == "meter") {
        const std::string meter(choose(value, {"shim", "kernel", "auto"}));
        file_.meter = meter == "shim"     ? MeterChoice::shim
                      : meter == "kernel" ? MeterChoice::kernel
                                          : MeterChoice::automatic;
      }
      if (key == "node_cpus") file_.node_cpus = read_number(value, 1, kMostNodeCpus);
      if (key == "node_gpus") file_.node_gpus = read_number(value, 0, kMostNodeGpus);
      if (key == "unsafe_backstops") file_.unsafe_backstops = read_flag(value);
      if (key == "cgroup_hierarchy") {
        file_.cgroup_hierarchy = choose(value, {"auto", "unified", "freezer", "cpuset", "memory", "devices", "cpu",
                                                "cpuacct", "pids", "rdma", "systemd"});
      }
    });
    return std::move(file_);
  }

 private:
  template <typename T>
  static T check(const JsonValue& value, Result<T> result) {
    if (!result) throw Problem{value.offset, fmt::format("{}: {}", value.key, result.error())};
    return std::move(*result);
  }

  static const std::string& scalar(const JsonValue& value) {
    if (value.type == JsonValue::Type::string || value.type == JsonValue::Type::number) return value.text;
    const std::string found = value.type == JsonValue::Type::array    ? "a list"
                              : value.type == JsonValue::Type::object ? "an object"
                                                                      : value.text;
    throw Problem{value.offset, fmt::format("{}: expected a number or text in quotes, not {}", value.key, found)};
  }

  static std::string choose(const JsonValue& value, const Words& words) {
    std::string word = lower_case(trimmed(scalar(value)));
    if (std::ranges::find(words, word) != words.end()) return word;
    throw Problem{value.offset,
                  fmt::format("{}: unknown value \"{:.40}\"{}", value.key, value.text, suggestion(word, words))};
  }

  static bool read_flag(const JsonValue& value) {
    const std::string word = lower_case(trimmed(value.text));
    if (word == "true" || word == "false") return word == "true";
    throw Problem{value.offset, fmt::format("{}: expected true or false", value.key)};
  }

  static Count read_number(const JsonValue& value, Count least, Count most) {
    const Count number = check(value, parse_count(Resource::qp, scalar(value)));
    if (number >= least && number <= most) return number;
    throw Problem{value.offset, fmt::format("{}: expected a number from {} to {}", value.key, least, most)};
  }

  static Mode read_mode(const JsonValue& value) {
    return choose(value, {"enforce", "observe"}) == "observe" ? Mode::observe : Mode::enforce;
  }

  // For a key that `shape` lacks: where it belongs, or what it may stand for.
  [[nodiscard]] std::string advice(const Shape& shape, const JsonValue& member, const std::string& key) const {
    const auto in = [&](const Shape& other) { return std::ranges::find(other.keys, key) != other.keys.end(); };
    if (&shape == &shapes_.policy && in(shapes_.rule)) return "; it belongs in a rule, inside \"rules\"";
    if (&shape == &shapes_.rule && in(shapes_.limits)) return "; it belongs inside \"limits\"";
    if (&shape == &shapes_.rule && in(shapes_.policy)) return "; it belongs at the top level, beside \"rules\"";
    if (&shape == &shapes_.limits && in(shapes_.rule)) return "; it belongs in the rule, beside \"limits\"";
    if (&shape == &shapes_.device && in(shapes_.limits))
      return "; it belongs inside \"capacity\", \"reserve\" or \"guarantee\"";
    if (&shape == &shapes_.rule &&
        (key == "partition" || key == "account" || key == "user" || key == "qos" || key == "namespace"))
      return "; it belongs inside \"match\"";
    if (&shape == &shapes_.limits && in(shapes_.limit))
      return R"(; it belongs in a limit, as in "qp": {"per_cpu": 64, "min": 256})";
    if (&shape != &shapes_.device && key != "device" && key != "mode" && in(shapes_.device))
      return "; it belongs in an entry of \"devices\"";
    return shape.keys == shapes_.limits.keys ? resource_suggestion(member.key) : suggestion(member.key, shape.keys);
  }

  template <typename Visit>
  void each_member(const JsonValue& object, const Shape& shape, const Visit& visit) const {
    if (object.type != JsonValue::Type::object)
      throw Problem{object.offset, fmt::format("{} must be an object in {{ }}", shape.name)};
    std::bitset<kResourceSlots> seen;  // no shape has more keys than "limits" may get
    for (const JsonValue& member : object.children) {
      const std::string key = lower_case(trimmed(member.key));
      const auto index = static_cast<std::size_t>(std::ranges::find(shape.keys, key) - shape.keys.begin());
      if (index == shape.keys.size()) {
        throw Problem{member.key_offset, fmt::format("unknown key \"{:.40}\" in {}{}", member.key, shape.name,
                                                     advice(shape, member, key))};
      }
      if (seen.test(index)) throw Problem{member.key_offset, fmt::format("duplicate key \"{}\"", key)};
      seen.set(index);
      visit(key, member);
    }
  }

  [[nodiscard]] Limit read_limit(Resource resource, const JsonValue& value) const {
    if (value.type != JsonValue::Type::object) return check(value, parse_limit(resource, scalar(value)));
    Limit limit;
    each_member(value, shapes_.limit, [&](std::string_view key, const JsonValue& member) {
      const Count count = check(member, parse_count(resource, scalar(member)));
      if (key != "min" && limit.scales()) throw Problem{member.key_offset, "give per_cpu or per_gpu, not both"};
      if (key != "min") limit.kind = key == "per_cpu" ? Limit::Kind::per_cpu : Limit::Kind::per_gpu;
      (key == "min" ? limit.least : limit.value) = count;
    });
    if (limit.scales()) return limit;
    throw Problem{value.offset, fmt::format(R"({}: expected {{"per_cpu": N}} or {{"per_gpu": N}})", value.key)};
  }

  static model::Match read_match(const JsonValue& object) {
    if (object.type != JsonValue::Type::object) throw Problem{object.offset, "\"match\" must be an object in { }"};
    if (object.children.size() > kMaxLabels)
      throw Problem{object.offset, fmt::format("\"match\" has more than {} labels", kMaxLabels)};
    model::Match match;
    for (const JsonValue& member : object.children) {
      const Result<std::string> key = parse_label_key(member.key);
      if (!key) throw Problem{member.key_offset, key.error()};
      if (*key == kNameLabel) throw Problem{member.key_offset, "a rule cannot match \"name\", because users choose it"};
      if (match.contains(*key)) throw Problem{member.key_offset, fmt::format("duplicate key \"{}\"", *key)};
      const bool is_list = member.type == JsonValue::Type::array;
      if (is_list && (member.children.empty() || member.children.size() > kMaxGlobs)) {
        throw Problem{member.offset, fmt::format("{}: expected 1 to {} values", *key, kMaxGlobs)};
      }
      for (const JsonValue& value : is_list ? std::span(member.children) : std::span(&member, 1)) {
        const bool is_text = value.type == JsonValue::Type::string || value.type == JsonValue::Type::number;
        const std::string_view glob = trimmed(value.text);
        if (!is_text || glob.empty() || glob.size() > kMaxLabelBytes) {
          throw Problem{value.offset, fmt::format("{}: expected a value or a glob of 1 to {} bytes, or a list of them",
                                                  *key, kMaxLabelBytes)};
        }
        match[*key].emplace_back(glob);
      }
    }
    return match;
  }

  static void check_amount(const char* what, Resource resource, const Limit& limit, const JsonValue& value) {
    if (!can_have_capacity(resource))
      throw Problem{value.key_offset, fmt::format("a device has no table of {}", key_of(resource))};
    if (limit.kind == Limit::Kind::count || limit.kind == Limit::Kind::share) return;
    throw Problem{value.offset,
                  fmt::format(R"({}: a {} is a number, or a share such as "5%")", key_of(resource), what)};
  }

  [[nodiscard]] LimitSet read_limits(const JsonValue& object, const Shape& shape) const {
    LimitSet limits;
    each_member(object, shape, [&](std::string_view key, const JsonValue& value) {
      const Resource resource = *parse_resource(key);
      const Limit limit = read_limit(resource, value);
      if (&shape == &shapes_.reserve) check_amount("reserve", resource, limit, value);
      if (&shape == &shapes_.guarantee) check_amount("guarantee", resource, limit, value);
      limits[resource] = limit;
    });
    return limits;
  }

  [[nodiscard]] LimitSet read_guarantee(const JsonValue& value) const {
    if (value.type == JsonValue::Type::object) return read_limits(value, shapes_.guarantee);
    if (!trimmed(value.text).ends_with('%'))
      throw Problem{value.offset, R"(guarantee: expected a share such as "50%", or an object such as {"qp": "50%"})"};
    return of_every_table(check(value, parse_limit(Resource::qp, scalar(value))));
  }

  [[nodiscard]] PerResource<std::optional<Count>> read_capacity(const JsonValue& object) const {
    PerResource<std::optional<Count>> capacity;
    each_member(object, shapes_.capacity, [&](std::string_view key, const JsonValue& value) {
      const Resource resource = *parse_resource(key);
      if (!can_have_capacity(resource))
        throw Problem{value.key_offset, fmt::format("a device has no table of {}", key)};
      const Limit size = check(value, parse_limit(resource, scalar(value)));
      if (size.kind != Limit::Kind::count || size.value == 0) {
        throw Problem{value.offset, fmt::format("{}: a capacity is the size of the table, a number above 0", key)};
      }
      capacity[resource] = size.value;
    });
    return capacity;
  }

  void read_devices(const JsonValue& list) {
    if (list.type != JsonValue::Type::array) throw Problem{list.offset, "\"devices\" must be a list in [ ]"};
    if (list.children.size() > kMaxDeviceRules) {
      throw Problem{list.offset, fmt::format("\"devices\" has more than {} entries", kMaxDeviceRules)};
    }
    for (const JsonValue& object : list.children) {
      DeviceRule& entry = file_.devices.emplace_back();
      entry.source = fmt::format("{}:{}", name_, lines_.line_of(object.offset));
      each_member(object, shapes_.device, [&](std::string_view key, const JsonValue& value) {
        if (key == "device") entry.device = check(value, parse_device_glob(scalar(value)));
        if (key == "capacity") entry.capacity = read_capacity(value);
        if (key == "reserve") entry.reserve = read_limits(value, shapes_.reserve);
        if (key == "guarantee") entry.guarantee = read_guarantee(value);
        if (key == "mode") entry.observes.values.fill(read_mode(value) == Mode::observe);
      });
      if (entry.observes != PerResource<bool>{} && (entry.reserve != LimitSet{} || entry.guarantee == LimitSet{})) {
        throw Problem{
            object.offset,
            R"(an entry can observe only a "guarantee"; give a reserve an entry of its own, or put "mode" at the top level)"};
      }
    }
  }

  void read_rules(const JsonValue& list) {
    if (list.type != JsonValue::Type::array) throw Problem{list.offset, "\"rules\" must be a list in [ ]"};
    // Only an object with members can be a rule, so a long list of anything else reserves nothing.
    file_.rules.reserve(
        std::ranges::count_if(list.children, [](const JsonValue& each) { return !each.children.empty(); }));
    for (const JsonValue& object : list.children) {
      Rule& rule = file_.rules.emplace_back();
      rule.source = fmt::format("{}:{}", name_, lines_.line_of(object.offset));
      each_member(object, shapes_.rule, [&](std::string_view key, const JsonValue& value) {
        if (key == "cgroup") rule.cgroup = check(value, parse_cgroup_pattern(scalar(value)));
        if (key == "device") rule.device = check(value, parse_device_glob(scalar(value)));
        if (key == "limits") rule.limits = read_limits(value, shapes_.limits);
        if (key == "backstop") rule.backstop = read_limits(value, shapes_.backstop);
        if (key == "match") rule.match = read_match(value);
        if (key == "may_request") rule.may_request = read_limits(value, shapes_.may_request);
        if (key == "may_use_reserve") rule.may_use_reserve = read_flag(value);
        if (key == "mode") rule.mode = read_mode(value);
        if (key == "terminate_after") rule.terminate_after = check(value, parse_count(Resource::qp, scalar(value)));
      });
      if (rule.cgroup.empty()) throw Problem{object.offset, "this rule has no \"cgroup\""};
      if (const std::string key = chosen_by_author(rule.match); rule.cgroup == "@pod" && !key.empty()) {
        throw Problem{object.offset, fmt::format(R"(a rule cannot match "{}"{}, because a pod's author chooses it)",
                                                 key, key == "owner" ? "" : R"( without "namespace")")};
      }
    }
  }

  const Shapes shapes_;
  const LineIndex& lines_;
  const std::string name_;
  File file_;
};

// One byte more than a file may have, so that parse_file can tell that it is too large.
Result<std::string> read_text(const std::string& path) { return read_file(path, AT_FDCWD, kMaxFileBytes + 1); }

}  // namespace

Result<File> parse_file(std::string_view text, const std::string& path) {
  const LineIndex lines(text.substr(0, kMaxFileBytes));
  const auto describe = [&](const Problem& problem) {
    const Position at = lines.position_of(problem.offset);
    return failure("{}:{}:{}: {}", from_bytes(path), at.line, at.column, from_bytes(problem.cause));
  };
  const auto root = parse_document(text);
  if (!root) return describe(root.error());
  try {
    return FileReader(path, lines).read(*root);
  } catch (const Problem& problem) {
    return describe(problem);
  }
}

Result<File> read_policy_file(const std::string& path) {
  return read_text(path).and_then([&](const std::string& text) { return parse_file(text, path); });
}

std::string drop_in_folder(const std::string& policy_path) {
  return std::filesystem::path(policy_path).replace_filename("policy.d");
}

Result<std::vector<Source>> read_sources(const std::string& path, IfMissing if_missing,
                                         const std::optional<Source>& candidate) {
  const std::string folder = drop_in_folder(path);
  if (access(folder.c_str(), R_OK | X_OK) != 0 && errno != ENOENT) return system_failure("cannot read {}", folder);
  std::vector<std::string> paths;
  for (const std::string& name : list_folder(folder)) {
    // Editors keep their locks and drafts in hidden files.
    if (!name.starts_with('.') && lower_case(name).ends_with(".json"))
      paths.push_back(fmt::format("{}/{}", folder, name));
  }
  if (paths.size() > kMaxDropIns) return failure("{} has more than {} files", folder, kMaxDropIns);
  const std::string place = candidate ? place_of_candidate(path, candidate->path) : "";
  if (candidate && place != path && std::ranges::count(paths, place) == 0) paths.push_back(place);
  std::ranges::sort(paths);
  if (place == path || if_missing == IfMissing::fail || access(path.c_str(), F_OK) == 0 || errno != ENOENT)
    paths.insert(paths.begin(), path);

  std::vector<Source> sources;
  for (const std::string& each : paths) {
    const bool is_candidate = candidate && each == place;
    auto text = is_candidate ? candidate->text : read_text(each);
    if (!text) return failure("{}", text.error());
    const Source& source = sources.emplace_back(Source{is_candidate ? candidate->path : each, std::move(*text)});
    // A failed redirection or a full disk leaves such a file, and taking it for a policy would lift every limit.
    if (each == path && trimmed(source.text).empty() && (is_candidate || std::filesystem::is_regular_file(path)))
      return failure("{}:1:1: the file is empty; for a policy without rules, write {{}}", source.path);
  }
  return sources;
}

std::string place_of_candidate(const std::string& path, const std::string& candidate) {
  const std::string name = std::filesystem::path(candidate).filename();
  const std::string drop_in = fmt::format("{}/{}", drop_in_folder(path), name);
  return lower_case(name).ends_with(".json") && (is_digit(name.front()) || file_exists(drop_in)) ? drop_in : path;
}

Result<Policy> assemble(const std::vector<Source>& sources) {
  Policy policy;
  for (const Source& source : sources) {
    auto file = parse_file(source.text, source.path);
    if (!file) return failure("{}", file.error());
    policy.files.push_back(std::move(*file));
  }
  if (policy.mode() == Mode::observe) {
    for (File& file : policy.files) {
      for (Rule& rule : file.rules) rule.mode = Mode::observe;
      for (DeviceRule& entry : file.devices) entry.observes.values.fill(entry.guarantee != LimitSet{});
    }
  }
  return policy;
}

Result<Policy> load(const std::string& path, IfMissing if_missing) {
  return read_sources(path, if_missing).and_then(assemble);
}

Result<std::string> parse_cgroup_pattern(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('@')) {
    std::vector<std::string> names;
    for (const Preset& preset : presets()) names.emplace_back(preset.name);
    std::string name = lower_case(text);
    if (std::ranges::find(names, name) != names.end()) return name;
    return failure("unknown preset \"{:.40}\"{}", text, suggestion(name, names));
  }
  if (!text.starts_with('/') && !text.starts_with("**")) {
    return failure("\"{:.40}\" is neither a path that starts with / nor a preset that starts with @", text);
  }
  std::string pattern;
  for (const std::string_view name : split(text, "/")) {
    if (name == "." || name == ".." || name.find_first_of(std::string_view("\n\0", 2)) != std::string_view::npos) {
      return failure("no cgroup can be called \"{:.40}\"", name);
    }
    if (name != "**" && contains(name, "**"))
      return failure("** must stand alone between slashes; within a name use *");
    pattern.append("/").append(name);
  }
  // Check the normalised pattern, because that is what `set --save` writes and must be able to read again.
  if (pattern.size() > kMaxPatternBytes) return failure("longer than {} bytes", kMaxPatternBytes);
  if (trimmed(pattern) != pattern)
    return failure("the last name ends in white space; remove it, or write * in its place");
  if ((pattern + "/").starts_with("/sys/fs/cgroup/"))
    return failure("leave out /sys/fs/cgroup; the path starts below the mount");
  return pattern.empty() ? "/" : pattern;
}

Result<std::string> parse_device_glob(std::string_view text) {
  text = trimmed(text);
  if (text.empty() || text.size() > 64) return failure("expected a device name or a glob, such as mlx5_*");
  if (const std::size_t at = text.find_first_of("?[{,:/ "); at != std::string_view::npos) {
    return failure("\"{}\" has a '{}'; give one device name without a port, in which only * is special", text,
                   text[at]);
  }
  return std::string(text);
}

}  // namespace rdmacg::policy
