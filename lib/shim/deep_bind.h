// Under RTLD_DEEPBIND, libibverbs binds to libc's ioctl and its commands would pass the shim by.
// The loader is left to choose and bind libraries as it always does. That one binding is changed afterwards.
#pragma once

namespace rdmacg::shim {

// The program has asked for RTLD_DEEPBIND. Until then rebind_libibverbs() does nothing.
void note_deep_bind();

// Makes every loaded libibverbs that would call libc's ioctl call `ioctl` instead.
// Call it only where the loader has finished relocating, and no other thread can be loading.
void rebind_libibverbs(void* ioctl);

}  // namespace rdmacg::shim
