#pragma once

#include "model/event.h"

namespace rdmacg::cli {

// What `why` says of one event of this node, without the details for a ticket.
std::vector<std::string> verdict_lines(const model::Event& event);

}  // namespace rdmacg::cli
