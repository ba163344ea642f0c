// What the model's to_json and from_json functions share.
#pragma once

#include <algorithm>

#include "base/clock.h"
#include "base/json.h"
#include "model/job_name.h"
#include "protocol/resource.h"

namespace rdmacg::model {

// `names` lists an enumeration's values in order. A name from a later release reads as `otherwise`.
template <typename Enum, typename Names>
Enum enum_named(const Names& names, std::string_view name, Enum otherwise) {
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? otherwise : static_cast<Enum>(found - names.begin());
}

inline std::optional<Resource> resource_named(std::string_view key) {
  const auto* found = std::ranges::find(kResources, key, key_of);
  return found == kResources.end() ? std::nullopt : std::optional(*found);
}

inline Resource resource_field(const Json& object, const char* key) {
  return resource_named(text_field(object, key)).value_or(Resource::other);
}

inline WallTime time_field(const Json& object, const char* key) {
  const std::string text = object.at(key);
  if (const auto time = parse_time(text)) return *time;
  throw std::invalid_argument("not a time: " + text);
}

inline void put_job(Json& object, const JobName& job) {
  object["job"] = or_null(job.label());
  object["sluid"] = or_null(job.sluid);
}

inline JobName job_fields(const Json& object) {
  return JobName::from_label(text_field(object, "job"), text_field(object, "sluid"));
}

inline const char* mode_name(bool observes) { return observes ? "observe" : "enforce"; }

}  // namespace rdmacg::model
