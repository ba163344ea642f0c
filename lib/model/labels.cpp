#include "model/labels.h"

#include "base/json.h"
#include "model/job_name.h"

namespace rdmacg::model {

bool LabelChange::needs_running_job() const { return is_alias(job) || (is_pod_name(job) && sluid.empty()); }

void to_json(Json& json, const LabelChange& change) {
  json = {{"job", or_null(change.job)},
          {"sluid", or_null(change.sluid)},
          {"labels", change.labels},
          {"defaults", change.defaults},
          {"request", or_null(change.request)},
          {"replace", change.replace},
          {"ended", change.ended},
          {"raise", change.raise}};
}

void from_json(const Json& json, LabelChange& change) {
  change = {text_field(json, "job"),
            text_field(json, "sluid"),
            optional_field<Labels>(json, "labels").value_or(Labels()),
            optional_field<Labels>(json, "defaults").value_or(Labels()),
            optional_field<std::string>(json, "request"),
            optional_field<bool>(json, "replace").value_or(false),
            optional_field<bool>(json, "ended").value_or(false),
            optional_field<bool>(json, "raise").value_or(false)};
}

}  // namespace rdmacg::model
