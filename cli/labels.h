#pragma once

#include "base/json.h"
#include "model/labels.h"

namespace rdmacg::cli {

// The daemon's reply. Null if no daemon answers; the change then waits in the runtime folder for the next one.
Json label_job(const model::LabelChange& change);

// "account=phys user=alice"
std::string labels_text(const model::Labels& labels);

}  // namespace rdmacg::cli
