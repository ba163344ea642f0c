// For a build without RDMACG_KERNEL_METER.
#include "loader/loader.h"

namespace rdmacg::loader {

Result<> load() { return failure("this rdmacgd was built without it"); }

std::uint64_t build_id() { return 0; }

}  // namespace rdmacg::loader
