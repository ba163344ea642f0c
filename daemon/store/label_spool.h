// The labels that rdmactl left in the runtime folder when the daemon did not answer.
#pragma once

#include "model/labels.h"

namespace rdmacg::store {

// The changes of one job, or of each, in their order. The files are removed.
std::vector<model::LabelChange> take_spooled_labels(const std::string& runtime_dir, const std::string& job = "");

}  // namespace rdmacg::store
