// One limit, as Explain lists it, and as Set has changed it or Reload would.
#pragma once

#include "model/json_fields.h"

namespace rdmacg::cli {

enum class LimitKind { limit, observed, backstop, reserve, may_request, guarantee };

inline constexpr std::array kLimitKinds{"limit", "observed", "backstop", "reserve", "may_request", "guarantee"};

inline const char* name_of(LimitKind kind) { return kLimitKinds.at(static_cast<std::size_t>(kind)); }
// On screens, "reserve" is what is kept free, and this kind is the rest.
inline const char* shown_kind(LimitKind kind) { return kind == LimitKind::reserve ? "unreserved" : name_of(kind); }

struct LimitChange {
  std::string subject;  // "job 17", or a path
  std::string device;
  Resource resource = Resource::other;
  LimitKind kind = LimitKind::limit;
  std::optional<Count> before;  // empty for no limit
  std::optional<Count> after;
  Count held = 0;

  [[nodiscard]] bool is_over() const {
    return kind != LimitKind::observed && kind != LimitKind::guarantee && after && held > *after;
  }
};

inline void from_json(const Json& json, LimitChange& change) {
  const model::JobName job = model::job_fields(json);
  change = {job.empty() ? text_field(json, "cgroup") : job.title(),
            json.at("device"),
            model::resource_field(json, "resource"),
            model::enum_named(kLimitKinds, text_field(json, "kind"), LimitKind::limit),
            optional_field<Count>(json, "before"),
            optional_field<Count>(json, "after"),
            json.at("held")};
}

// The type Limit of io.rdmacg.varlink.
struct BindingLimit {
  std::string device;
  Resource resource = Resource::other;
  std::string cgroup;
  LimitKind kind = LimitKind::limit;
  Count value = 0;
  Count held = 0;
  std::string origin;
  std::string source;
  std::string written;
  Count due = 0;
  std::optional<Count> room;  // empty if it refuses nothing

  bool operator==(const BindingLimit&) const = default;
};

inline void from_json(const Json& json, BindingLimit& limit) {
  limit = {json.at("device"),
           model::resource_field(json, "resource"),
           json.at("cgroup"),
           model::enum_named(kLimitKinds, text_field(json, "kind"), LimitKind::limit),
           json.at("value"),
           json.at("held"),
           json.at("origin"),
           text_field(json, "source"),
           text_field(json, "written"),
           optional_field<Count>(json, "due").value_or(0),
           optional_field<Count>(json, "room")};
  if (limit.kind == LimitKind::limit || limit.kind == LimitKind::backstop || limit.kind == LimitKind::reserve)
    limit.room = limit.value - std::min(limit.value, limit.held);
}

inline std::vector<BindingLimit> limits_of(const Json& explanation) {
  return explanation.at("limits").get<std::vector<BindingLimit>>();
}

}  // namespace rdmacg::cli
