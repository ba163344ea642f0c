// Asks the kernel what one device context holds. That changes nothing in the context.
#pragma once

#include <cstdint>
#include <optional>

#include "protocol/resource.h"

namespace rdmacg::host {

// The length of an attribute has 16 bits, and the kernel stops counting where the list ends.
inline constexpr Count kMostHandles = UINT16_MAX / sizeof(std::uint32_t);

// The kernel takes a command only with the id of the device's driver, which libibverbs keeps to itself.
std::optional<std::uint32_t> driver_id_of(int context);

// Of one type, such as UVERBS_OBJECT_QP. Empty if the driver does not have that type.
std::optional<Count> count_handles(int context, std::uint32_t driver, std::uint64_t type);

}  // namespace rdmacg::host
