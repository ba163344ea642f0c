#pragma once

namespace rdmacg::shim {

// Writes "rdmacg: LINE" to stderr in one piece, and raises no signal whatever stderr has become.
void notice(const char* line);

// Says, once per process, that its RDMA use goes uncounted.
void notice_not_metered(const char* reason);

}  // namespace rdmacg::shim
