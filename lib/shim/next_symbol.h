#pragma once

namespace rdmacg::shim {

// The definition of a function that the shim's own one hides, or null.
// dlsym(RTLD_NEXT) would do, but it resets the program's dlerror(), and no one reference to it
// loads both before and after glibc 2.34 without pulling libdl into every process.
[[gnu::cold, gnu::noinline]] void* next_symbol(const char* name);

}  // namespace rdmacg::shim
