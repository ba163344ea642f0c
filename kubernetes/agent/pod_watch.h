// Follows the pods of one node: a list, and then one watch after another.
#pragma once

#include "kubernetes/agent/api.h"
#include "kubernetes/agent/labeller.h"

namespace rdmacg::agent {

[[noreturn]] void watch_pods(const Api& api, const std::string& node, Labeller& labeller);

}  // namespace rdmacg::agent
