#pragma once

#include "shim/call.h"

namespace rdmacg::shim {

// Charges what the command creates, forwards it unless refused, and releases what it destroys.
// Returns as ioctl does.
int meter(const Call& call);

}  // namespace rdmacg::shim
