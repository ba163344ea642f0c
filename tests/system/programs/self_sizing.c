/* Asks librdmacg how many QPs it may make, then makes them until it is refused. Prints both. */
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <rdmacg.h>
#include <stdio.h>

int main(void) {
  struct ibv_device* device = ibv_get_device_list(NULL)[0];
  struct ibv_context* context = ibv_open_device(device);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
  struct ibv_qp_init_attr attributes = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  uint64_t promised = 0;
  if (rdmacg_headroom(ibv_get_device_name(device), "qp", &promised) != 0) return 1;
  int made = 0;
  while (made < 200 && ibv_create_qp(pd, &attributes) != NULL) ++made;
  printf("%" PRIu64 " %d\n", promised, made);
  return 0;
}
