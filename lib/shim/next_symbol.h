#pragma once

namespace rdmacg::shim {

// Finds functions without dlsym(), which would reset the program's dlerror(). Nor can one binary link to
// dlsym() both before and after glibc 2.34 without pulling libdl into every process.

// The definition that the shim's own one hides, or null.
[[gnu::cold, gnu::noinline]] void* next_symbol(const char* name);

// libc's own definition, or null.
[[gnu::cold, gnu::noinline]] void* libc_symbol(const char* name);

}  // namespace rdmacg::shim
