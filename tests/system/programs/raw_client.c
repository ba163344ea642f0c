/* A verbs client for Soft-RoCE with no libibverbs and no libc, so that it also builds for 32 bits.
 * It reads one letter: w to send commands by write(), or i by ioctl(). Then it makes objects of each kind until one
 * fails, each kind in a new context, and prints "KIND COUNT ERRNO". */
#include <asm/unistd.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

enum { kMost = 50, kRxe = 14, kLocalWrite = 1, kReadWrite = 2 };

static long system_call(long number, long a, long b, long c) {
#ifdef __x86_64__
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
#endif
  return number;
}

static char route;
static long fd;
static __u32 response[64];
static __u32 pd;
static __u32 cq;
static char memory[32768] __attribute__((aligned(4096)));

#define ADDRESS(pointer) ((__u64)(unsigned long)(pointer))
#define SEND(command, request, reply) send(IB_USER_VERBS_CMD_##command, &(request), sizeof(request), sizeof(reply))

/* Each request starts with the address of its response. The driver's own response follows the core's. */
static long send(__u32 command, const void* request, __u16 size, __u16 reply) {
  static struct {
    struct ib_uverbs_cmd_hdr header;
    __u64 body[16];
  } written;
  static __u64 words[(sizeof(struct ib_uverbs_ioctl_hdr) + 4 * sizeof(struct ib_uverbs_attr)) / 8];
  for (unsigned word = 0; word < size / 8; ++word) written.body[word] = ((const __u64*)request)[word];
  written.body[0] = ADDRESS(response);
  if (route == 'w') {
    written.header = (struct ib_uverbs_cmd_hdr){command, (__u16)(2 + size / 4), (__u16)(reply / 4 + 16)};
    const long result = system_call(__NR_write, fd, (long)&written, 8 + size);
    return result < 0 ? result : 0;
  }
  struct ib_uverbs_ioctl_hdr* header = (void*)words;
  header->length = sizeof words;
  header->num_attrs = 4;
  header->driver_id = kRxe;
  header->attrs[0] = (struct ib_uverbs_attr){.attr_id = UVERBS_ATTR_WRITE_CMD, .len = 8, .data = command};
  header->attrs[1] = (struct ib_uverbs_attr){
      .attr_id = UVERBS_ATTR_CORE_IN, .len = size, .data = size > 8 ? ADDRESS(written.body) : 0};
  header->attrs[2] = (struct ib_uverbs_attr){.attr_id = UVERBS_ATTR_CORE_OUT, .len = reply, .data = ADDRESS(response)};
  header->attrs[3] = (struct ib_uverbs_attr){.attr_id = UVERBS_ATTR_UHW_OUT, .len = 64, .data = ADDRESS(response + 32)};
  return system_call(__NR_ioctl, fd, (long)RDMA_VERBS_IOCTL, (long)header);
}

static long make_context(void) {
  static struct ib_uverbs_get_context request;
  fd = system_call(__NR_open, (long)"/dev/infiniband/uverbs0", kReadWrite, 0);
  static struct ib_uverbs_ioctl_hdr native = {sizeof native, .method_id = UVERBS_METHOD_GET_CONTEXT, .driver_id = kRxe};
  if (fd >= 0 && route == 'i') return system_call(__NR_ioctl, fd, (long)RDMA_VERBS_IOCTL, (long)&native);
  return fd < 0 ? fd : SEND(GET_CONTEXT, request, struct ib_uverbs_get_context_resp);
}

static long make_pd(void) {
  static struct ib_uverbs_alloc_pd request;
  return SEND(ALLOC_PD, request, struct ib_uverbs_alloc_pd_resp);
}

static long make_cq(void) {
  static struct ib_uverbs_create_cq request = {.cqe = 1, .comp_channel = -1};
  return SEND(CREATE_CQ, request, struct ib_uverbs_create_cq_resp);
}

static long make_qp(void) {
  static struct ib_uverbs_create_qp request = {
      .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .qp_type = 2};
  request.pd_handle = pd;
  request.send_cq_handle = request.recv_cq_handle = cq;
  return SEND(CREATE_QP, request, struct ib_uverbs_create_qp_resp);
}

static long register_bytes(__u64 bytes) {
  static struct ib_uverbs_reg_mr request = {.access_flags = kLocalWrite};
  request.start = request.hca_va = ADDRESS(memory);
  request.length = bytes;
  request.pd_handle = pd;
  return SEND(REG_MR, request, struct ib_uverbs_reg_mr_resp);
}

static long make_mr(void) { return register_bytes(1); }
static long make_large_mr(void) { return register_bytes(sizeof memory); }

static long make_window(void) {
  static struct ib_uverbs_alloc_mw request = {.mw_type = 2};
  request.pd_handle = pd;
  return SEND(ALLOC_MW, request, struct ib_uverbs_alloc_mw_resp);
}

static long make_ah(void) {
  static struct ib_uverbs_create_ah request = {
      .attr = {.grh = {.dgid = {[10] = 255, 255, 192, 0, 2, 1}, .sgid_index = 1, .hop_limit = 1},
               .is_global = 1,
               .port_num = 1}};
  request.pd_handle = pd;
  return SEND(CREATE_AH, request, struct ib_uverbs_create_ah_resp);
}

static long make_srq(void) {
  static struct ib_uverbs_create_srq request = {.max_wr = 1, .max_sge = 1};
  request.pd_handle = pd;
  return SEND(CREATE_SRQ, request, struct ib_uverbs_create_srq_resp);
}

static long make_in_turn(void) {
  static unsigned made;
  return made++ % 2 ? make_ah() : make_qp();
}

static void print(const char* text) {
  for (; *text; ++text) system_call(__NR_write, 1, (long)text, 1);
}

static void print_number(unsigned number) {
  const char digits[] = {' ', (char)('0' + number / 10 % 10), (char)('0' + number % 10), 0};
  print(digits);
}

static void fill(const char* kind, long (*make)(void)) {
  long result = make_context();
  const long first = fd;
  if (result == 0) result = make_pd();
  pd = response[0];
  if (result == 0) result = make_cq();
  cq = response[0];
  unsigned count = 0;
  while (result == 0 && count < kMost && (result = make()) == 0) ++count;
  for (long each = first; each < first + kMost; ++each) system_call(__NR_close, each, 0, 0);
  print(kind);
  print_number(count);
  print_number((unsigned)-result);
  print("\n");
}

__attribute__((force_align_arg_pointer)) void _start(void) {
  system_call(__NR_read, 0, (long)&route, 1);
  fill("pd", make_pd);
  fill("cq", make_cq);
  fill("qp", make_qp);
  fill("mr", make_mr);
  fill("fmr", make_window);
  fill("ah", make_ah);
  fill("srq", make_srq);
  fill("mr_mem", make_large_mr);
  fill("hca_object", make_in_turn);
  fill("hca_handle", make_context);
  system_call(__NR_exit, 0, 0, 0);
}
