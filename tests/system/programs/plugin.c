/* A library that links to libibverbs, for the loader to open by its RUNPATH. */
#include <infiniband/verbs.h>

struct ibv_device** plugin_devices(void) {
  return ibv_get_device_list(NULL);
}
