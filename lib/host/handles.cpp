#include "host/handles.h"

#include <sys/ioctl.h>

#include <vector>

#include "protocol/verbs_command.h"

namespace rdmacg::host {

std::optional<Count> count_handles(int context, std::uint32_t driver, std::uint64_t type) {
  std::uint32_t total = 0;
  std::vector<std::uint32_t> handles(kMostHandles);
  const std::array attributes{
      verbs_attribute(UVERBS_ATTR_INFO_OBJECT_ID, sizeof type, type),
      verbs_attribute(UVERBS_ATTR_INFO_TOTAL_HANDLES, sizeof total, reinterpret_cast<std::uintptr_t>(&total)),
      verbs_attribute(UVERBS_ATTR_INFO_HANDLES_LIST, kMostHandles * sizeof(std::uint32_t),
                      reinterpret_cast<std::uintptr_t>(handles.data()))};
  const auto send = [&](void* command) { return ioctl(context, RDMA_VERBS_IOCTL, command); };
  return call_device_method(driver, UVERBS_METHOD_INFO_HANDLES, attributes, send) ? std::optional(total) : std::nullopt;
}

std::optional<std::uint32_t> driver_id_of(int context) {
  constexpr std::uint32_t kDriverIds = 64;  // well above the last of enum rdma_driver_id
  for (std::uint32_t driver = 0; driver < kDriverIds; ++driver) {
    if (count_handles(context, driver, UVERBS_OBJECT_PD)) return driver;
  }
  return std::nullopt;
}

}  // namespace rdmacg::host
