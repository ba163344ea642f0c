#pragma once

namespace rdmacg::shim {

// Writes "rdmacg: LINE" to stderr in one piece. Whatever stderr has become, it raises no signal, and drops
// the line sooner than block.
void notice(const char* line);

// Says, once per process, that its RDMA use goes uncounted.
void notice_not_metered(const char* reason);

}  // namespace rdmacg::shim
