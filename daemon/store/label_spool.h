// The labels that rdmactl left in the runtime folder while no daemon ran.
#pragma once

#include "model/labels.h"

namespace rdmacg::store {

// Each job's changes in their order. The files are removed.
std::vector<model::LabelChange> take_spooled_labels(const std::string& runtime_dir);

}  // namespace rdmacg::store
