/* The demo's greedy job: takes address handles until it can get no more, and keeps them. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(void) {
  struct ibv_device** device = ibv_get_device_list(NULL);
  while (*device != NULL && strcmp(ibv_get_device_name(*device), "rxe0") != 0) ++device;
  struct ibv_context* context = *device == NULL ? NULL : ibv_open_device(*device);
  if (context == NULL) return 1;
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_ah_attr address = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1};
  ibv_query_gid(context, 1, 1, &address.grh.dgid);

  int count = 0;
  while (ibv_create_ah(pd, &address) != NULL) ++count;
  printf("hog: took %d address handles, then: %s\n", count, strerror(errno));
  fflush(stdout);
  pause();
}
