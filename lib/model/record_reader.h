// The one reader of a group's JSON: live or finished, from the daemon, an export or a history of version 1. A node has
// hundreds of thousands of figures and a fleet millions of jobs, so it uses simdjson, and builds no tree of them.
#pragma once

#include "base/json.h"
#include "model/group_report.h"

namespace simdjson::dom {
class element;
}  // namespace simdjson::dom

namespace rdmacg::model {

using JsonView = simdjson::dom::element;

// What a later release adds is ignored. They throw a std::exception if the record is damaged.
GroupReport read_group(const JsonView& json);
Finished read_finished(const JsonView& json);
GroupReport parse_group(const std::string& text);
Finished parse_finished(const std::string& text);

// For what is small or rare, which the model's from_json then reads.
Json tree_of(const JsonView& json);

}  // namespace rdmacg::model
