// For the chart's uninstall, which must not end before each node has unloaded its meter.
#pragma once

#include "kubernetes/agent/api.h"

namespace rdmacg::agent {

// `name` is NAMESPACE/NAME. Returns once all of the DaemonSet's pods are ready, or has said how many are not.
void await_daemon_set(const Api& api, const std::string& name, std::chrono::seconds patience);

}  // namespace rdmacg::agent
