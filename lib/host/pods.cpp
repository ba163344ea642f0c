#include "host/pods.h"

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::host {

// A folder is called NAMESPACE_NAME_UID, and none of the three can have an underscore.
std::string pod_name(const std::string& pod_logs, std::string_view uid) {
  for (const std::string& folder : list_folder(pod_logs)) {
    const std::vector<std::string_view> parts = split(folder, "_");
    if (parts.size() == 3 && parts[2] == uid) return from_bytes(fmt::format("{}/{}", parts[0], parts[1]));
  }
  return "";
}

}  // namespace rdmacg::host
