// Finds a context by its descriptor. It takes no lock, so a fork can come at any moment.
// The shim hooks neither open nor close. It frees what is left of closed contexts when the next one opens.
#pragma once

#include "shim/context.h"

namespace rdmacg::shim {

// Null if the descriptor has none.
Context* find_context(int fd);

// The descriptor is about to mean another context.
void forget_descriptor(int fd);

enum class Origin { opened, imported };

// Null if there is no memory or no descriptor for an account. Pass the result to keep_context() or discard_context().
Context* make_context(int fd, std::uint32_t driver_id, Origin origin);

// Returns the descriptor's context. That is another one if another thread came first.
Context& keep_context(Context& context);

// For a context that the kernel never made.
void discard_context(Context& context);

}  // namespace rdmacg::shim
