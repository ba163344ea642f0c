#include "model/peaks.h"

#include "model/json_fields.h"

namespace rdmacg::model {

void to_json(Json& json, const Peaks& peaks) {
  json = {{"preset", or_null(peaks.preset)}, {"rules", peaks.rules},     {"cgroup", or_null(peaks.cgroup)},
          {"device", peaks.device},          {"cgroups", peaks.cgroups}, {"refused", peaks.refused}};
  for (const Resource resource : kResources) json["highest"][key_of(resource)] = peaks.highest[resource];
}

void from_json(const Json& json, Peaks& peaks) {
  peaks = {text_field(json, "preset"), json.at("rules").get<std::vector<RuleMatch>>(),
           text_field(json, "cgroup"), json.at("device"),
           json.at("cgroups"),         json.at("refused")};
  for (const Resource resource : kResources)
    peaks.highest[resource] = json.at("highest").value(key_of(resource), Count{0});
}

}  // namespace rdmacg::model
