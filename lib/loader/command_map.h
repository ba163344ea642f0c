#pragma once

#include "bpf/tables.h"

namespace rdmacg::loader {

// uverbs/command_table.h, in the form that the kernel programs read.
bpf::CommandTable command_map();

}  // namespace rdmacg::loader
