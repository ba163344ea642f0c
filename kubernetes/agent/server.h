// Serves /metrics, /healthz and /readyz.
#pragma once

#include <string>

namespace rdmacg::agent {

// Returns once it listens, and goes on in threads of its own. Throws if it cannot.
void serve(const std::string& address, unsigned port);

}  // namespace rdmacg::agent
