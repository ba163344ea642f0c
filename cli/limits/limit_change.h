// What Set has done to one limit, or Reload would do.
#pragma once

#include "model/json_fields.h"

namespace rdmacg::cli {

// On screens, "reserve" is what is kept free, and this kind is the rest.
inline std::string shown_kind(const std::string& kind) { return kind == "reserve" ? "unreserved" : kind; }

struct LimitChange {
  std::string subject;  // "job 17", or a path
  std::string device;
  Resource resource = Resource::other;
  std::string kind;
  std::optional<Count> before;  // empty for no limit
  std::optional<Count> after;
  Count held = 0;

  [[nodiscard]] bool is_over() const { return kind != "observed" && kind != "guarantee" && after && held > *after; }
};

inline void from_json(const Json& json, LimitChange& change) {
  const model::JobName job = model::job_fields(json);
  change = {job.empty() ? text_field(json, "cgroup") : job.title(),
            json.at("device"),
            model::resource_field(json, "resource"),
            json.at("kind"),
            optional_field<Count>(json, "before"),
            optional_field<Count>(json, "after"),
            json.at("held")};
}

}  // namespace rdmacg::cli
