#include "policy/reader.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/presets.h"

namespace rdmacg::policy {
namespace {

constexpr Count kMaxBackstop = std::numeric_limits<std::int32_t>::max() - 1;  // the kernel's INT_MAX is "max"

// Stops at the first problem by throwing it; parse_file catches it.
class FileReader {
 public:
  FileReader(const std::string& path, const LineIndex& lines) : lines_(lines) { file_.path = path; }

  File read(const JsonValue& root) {
    // The version comes first: a later format may have keys that mean nothing to us.
    for (const JsonValue& member : root.children) {
      if (lower_case(member.key) == "version" && check(member, parse_count(Resource::qp, scalar(member))) != 1) {
        throw Problem{member.offset, fmt::format("this rdmacg reads policy version 1, not {}", member.text)};
      }
    }
    each_member(root, "a policy",
                {"version", "rules", "mode", "on_daemon_loss", "cgroup_hierarchy", "unsafe_backstops", "$schema"},
                [&](const std::string& key, const JsonValue& value) {
                  if (key == "rules") read_rules(value);
                  if (key == "mode") file_.mode = read_mode(value);
                  if (key == "on_daemon_loss")
                    file_.on_daemon_loss = choose(value, {"allow", "deny"}) == "deny" ? OnLoss::deny : OnLoss::allow;
                  if (key == "unsafe_backstops") file_.unsafe_backstops = read_flag(value);
                  if (key == "cgroup_hierarchy") {
                    file_.cgroup_hierarchy = choose(value, {"auto", "unified", "freezer", "cpuset", "memory", "devices",
                                                            "cpu", "cpuacct", "pids", "rdma", "systemd"});
                  }
                });
    return std::move(file_);
  }

 private:
  template <typename T>
  static T check(const JsonValue& node, Result<T> result) {
    if (!result) throw Problem{node.offset, fmt::format("{}: {}", node.key, result.error())};
    return std::move(*result);
  }

  static const std::string& scalar(const JsonValue& node) {
    if (node.type == JsonValue::Type::string || node.type == JsonValue::Type::number) return node.text;
    const std::string found = node.type == JsonValue::Type::array    ? "a list"
                              : node.type == JsonValue::Type::object ? "an object"
                                                                     : node.text;
    throw Problem{node.offset, fmt::format("{}: expected a number or text in quotes, not {}", node.key, found)};
  }

  static std::string choose(const JsonValue& node, const std::vector<std::string>& words) {
    std::string word = lower_case(trimmed(scalar(node)));
    if (std::ranges::find(words, word) != words.end()) return word;
    throw Problem{node.offset,
                  fmt::format("{}: unknown value \"{:.40}\"{}", node.key, node.text, suggestion(word, words))};
  }

  static bool read_flag(const JsonValue& node) {
    const std::string word = lower_case(trimmed(node.text));
    if (word == "true" || word == "false") return word == "true";
    throw Problem{node.offset, fmt::format("{}: expected true or false", node.key)};
  }

  static Mode read_mode(const JsonValue& node) {
    return choose(node, {"enforce", "observe"}) == "observe" ? Mode::observe : Mode::enforce;
  }

  template <typename Visit>
  static void each_member(const JsonValue& node, std::string_view what, const std::vector<std::string>& known,
                          const Visit& visit) {
    if (node.type != JsonValue::Type::object)
      throw Problem{node.offset, fmt::format("{} must be an object in {{ }}", what)};
    std::set<std::string> seen;
    for (const JsonValue& member : node.children) {
      const std::string key = lower_case(trimmed(member.key));
      if (std::ranges::find(known, key) == known.end()) {
        const bool misplaced = what == "a rule" && parse_resource(key);
        throw Problem{member.key_offset,
                      fmt::format("unknown key \"{:.40}\" in {}{}", member.key, what,
                                  misplaced ? "; it belongs inside \"limits\"" : suggestion(key, known))};
      }
      if (!seen.insert(key).second) throw Problem{member.key_offset, fmt::format("duplicate key \"{}\"", key)};
      visit(key, member);
    }
  }

  static Limit read_limit(Resource resource, const JsonValue& node) {
    if (node.type != JsonValue::Type::object) return check(node, parse_limit(resource, scalar(node)));
    if (node.children.empty()) throw Problem{node.offset, fmt::format("{}: expected {{\"per_cpu\": N}}", node.key)};
    Limit limit{Limit::Kind::per_cpu, 0};
    each_member(node, "a limit", {"per_cpu"}, [&](const std::string&, const JsonValue& value) {
      limit.value = check(value, parse_count(resource, scalar(value)));
    });
    return limit;
  }

  static LimitSet read_limits(const JsonValue& node, bool is_backstop) {
    LimitSet limits;
    const auto keys = is_backstop ? std::vector<std::string>{"hca_handle", "hca_object"} : resource_keys();
    each_member(node, is_backstop ? "\"backstop\"" : "\"limits\"", keys,
                [&](const std::string& key, const JsonValue& value) {
                  const Resource resource = *parse_resource(key);
                  const Limit limit = read_limit(resource, value);
                  if (is_backstop && limit.value > kMaxBackstop) {
                    throw Problem{value.offset, fmt::format("{}: the kernel takes at most {}", key, kMaxBackstop)};
                  }
                  limits[resource] = limit;
                });
    return limits;
  }

  void read_rules(const JsonValue& list) {
    if (list.type != JsonValue::Type::array) throw Problem{list.offset, "\"rules\" must be a list in [ ]"};
    for (const JsonValue& node : list.children) {
      Rule& rule = file_.rules.emplace_back();
      rule.source = fmt::format("{}:{}", from_bytes(file_.path), lines_.line_of(node.offset));
      each_member(node, "a rule", {"cgroup", "device", "limits", "mode", "backstop", "terminate_after"},
                  [&](const std::string& key, const JsonValue& value) {
                    if (key == "cgroup") rule.cgroup = check(value, parse_cgroup_pattern(scalar(value)));
                    if (key == "device") rule.device = check(value, parse_device_glob(scalar(value)));
                    if (key == "limits") rule.limits = read_limits(value, false);
                    if (key == "backstop") rule.backstop = read_limits(value, true);
                    if (key == "mode") rule.mode = read_mode(value);
                    if (key == "terminate_after")
                      rule.terminate_after = check(value, parse_count(Resource::qp, scalar(value)));
                  });
      if (rule.cgroup.empty()) throw Problem{node.offset, "this rule has no \"cgroup\""};
    }
  }

  const LineIndex& lines_;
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

Result<std::vector<Source>> read_sources(const std::string& path, IfMissing if_missing) {
  std::vector<std::string> paths;
  if (if_missing == IfMissing::fail || access(path.c_str(), F_OK) == 0 || errno != ENOENT) paths.push_back(path);

  const std::string folder = drop_in_folder(path);
  if (access(folder.c_str(), R_OK | X_OK) != 0 && errno != ENOENT) return system_failure("cannot read {}", folder);
  std::vector<std::string> names = list_folder(folder);
  // Editors keep their locks and drafts in hidden files.
  std::erase_if(names,
                [](const std::string& name) { return name.starts_with('.') || !lower_case(name).ends_with(".json"); });
  if (names.size() > kMaxDropIns) return failure("{} has more than {} files", folder, kMaxDropIns);
  std::ranges::sort(names);
  for (const std::string& name : names) paths.push_back(fmt::format("{}/{}", folder, name));

  std::vector<Source> sources;
  for (const std::string& each : paths) {
    auto text = read_text(each);
    if (!text) return failure("{}", text.error());
    sources.push_back({each, std::move(*text)});
  }
  return sources;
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
    pattern += fmt::format("/{}", name);
  }
  // These look at the spelling that is kept, so that it reads back the same.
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
