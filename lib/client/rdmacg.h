/* Lets a program size itself to its RDMA limits instead of running into them.
 * Build with: cc program.c $(pkg-config --cflags --libs rdmacg) */
#ifndef RDMACG_H
#define RDMACG_H

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this header is C */

#ifdef __cplusplus
extern "C" {
#endif

#define RDMACG_UNLIMITED UINT64_MAX

/* Stores in *count how many more of `resource` the calling process could create on `device` now.
 *
 * `device` is a name from ibv_get_device_name(). `resource` is a key of the policy, such as "qp";
 * "mr_mem" is in bytes. The answer allows for every ancestor cgroup, `rdmactl run --limit`, the
 * limit on "hca_object" and the kernel's rdma.max, but not for the size of the device's tables.
 * It reserves nothing: other processes of the same cgroup draw on the same budget.
 *
 * Returns 0, or a negative errno and leaves *count alone:
 *   -EINVAL        a null argument or an unknown resource
 *   -ENODEV        no such device
 *   -ECONNREFUSED  rdmacgd does not answer, or cannot see this process
 *
 * It waits two seconds for a daemon that is stopped, and up to a minute for one that is busy.
 * Safe under threads and fork. It keeps one descriptor open. */
__attribute__((visibility("default"))) int rdmacg_headroom(const char* device, const char* resource, uint64_t* count);

#ifdef __cplusplus
}
#endif

#endif
