/* The demo's greedy job: takes rxe0's address handles, or with an argument that device's queue pairs, until it can get
 * no more. It keeps them. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const int takes_qps = argc > 1;
  struct ibv_device** device = ibv_get_device_list(NULL);
  while (*device != NULL && strcmp(ibv_get_device_name(*device), takes_qps ? argv[1] : "rxe0") != 0) ++device;
  struct ibv_context* context = *device == NULL ? NULL : ibv_open_device(*device);
  if (context == NULL) return 1;
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
  struct ibv_qp_init_attr pair = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  struct ibv_ah_attr address = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1};
  ibv_query_gid(context, 1, 1, &address.grh.dgid);

  int count = 0;
  while (takes_qps ? ibv_create_qp(pd, &pair) != NULL : ibv_create_ah(pd, &address) != NULL) ++count;
  printf("hog: took %d %s, then: %s\n", count, takes_qps ? "queue pairs" : "address handles", strerror(errno));
  fflush(stdout);
  pause();
}
