// Preloaded, it makes every provider take objects of its own, as irdma and bnxt_re do: a PD when the device is opened,
// and an MR after each CQ. The first device in the list is broken, and makes no CQ.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>

#define REAL(name) ((__typeof__(name)*)dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1"))

static struct ibv_pd* latest_pd;
static char queue[64];

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  struct ibv_context* context = REAL(ibv_open_device)(device);
  latest_pd = context ? ibv_alloc_pd(context) : 0;
  return context;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int cqe, void* cq_context, struct ibv_comp_channel* channel,
                             int comp_vector) {
  if (context->device == ibv_get_device_list(0)[0]) {
    errno = EIO;
    return 0;
  }
  struct ibv_cq* cq = REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
  if (cq && latest_pd) ibv_reg_mr(latest_pd, queue, sizeof queue, IBV_ACCESS_LOCAL_WRITE);
  return cq;
}
