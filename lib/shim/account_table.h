// Finds a context's account by descriptor. It takes no lock, so a fork can come at any moment.
// The shim hooks neither open nor close: an entry is replaced when its number opens a new context.
#pragma once

#include "shim/account.h"

namespace rdmacg::shim {

// Null if the descriptor has none.
Account* find_account(int fd);

// Gives the descriptor a new account. Null if there is no memory or no descriptor for one.
Account* open_account(int fd, std::uint32_t driver_id);

// Ends the account of a context that was never made.
void discard_account(int fd);

// The descriptor now means another context. Also frees the accounts of contexts that have ended.
void forget_descriptor(int fd);

}  // namespace rdmacg::shim
