// What a node shows of its Kubernetes pods, with no API server.
#pragma once

#include <string>
#include <string_view>

namespace rdmacg::host {

// The kubelet's podLogsDir.
inline constexpr const char* kDefaultPodLogs = "/var/log/pods";

// NAMESPACE/NAME, or empty. The kubelet makes a pod's log folder after its cgroup, and before its first process.
std::string pod_name(const std::string& pod_logs, std::string_view uid);

}  // namespace rdmacg::host
