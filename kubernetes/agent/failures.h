// Turns the daemon's events about pods into notices.
#pragma once

#include <functional>

#include "kubernetes/agent/event_poster.h"

namespace rdmacg::agent {

// `on_connected` is called each time that a daemon answers anew.
[[noreturn]] void follow_failures(EventPoster& events, const std::function<void()>& on_connected);

}  // namespace rdmacg::agent
