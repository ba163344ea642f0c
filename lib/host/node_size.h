// What a scheduler can give out on this node.
#pragma once

#include "protocol/resource.h"

namespace rdmacg::host {

Count online_cpus();
Count threads_in_core();
// On the PCI bus. They need no driver, which may be loaded after us.
Count count_gpus();

}  // namespace rdmacg::host
