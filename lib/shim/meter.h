#pragma once

#include "shim/verbs_ioctl.h"

namespace rdmacg::shim {

// Charges what the command creates, forwards it unless refused, and releases what it destroys.
// Returns as ioctl does.
int meter(IoctlFunction next, int fd, void* header);

}  // namespace rdmacg::shim
