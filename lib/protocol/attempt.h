// What a meter saw of a command that failed. It is C and C++ at once, for the shim and the kernel programs.
// A shim sends it after a `failed` request, so fields may be added at the end of Attempt, and none may move.
#pragma once

#include <linux/types.h>

#ifdef __cplusplus
namespace rdmacg {
#endif

enum { kArgumentSlots = 11, kMappingNameBytes = 36 };
// As in Field. The last three slots are kept for the firmware's opcode, status and syndrome.
enum { kFieldAddress = 1, kFieldLength, kFieldPeer = 18, kFieldOpcode = 26, kVerdictSlot = kArgumentSlots - 3 };
enum { kFieldTransition = 34, kFieldOwn, kFieldPeerPort = 37, kFieldOwnPort, kFieldRejection, kFieldPrivateData };
// As in Verb.
enum { kOpenNode = 21, kKeepFromChild, kCmCommand, kCmBind, kCmListen, kCmAddress, kCmRoute, kCmConnect, kCmAccept };

struct VerbArguments {
  __u8 verb;                    // a Verb
  __u8 fields[kArgumentSlots];  // a Field for each value, or 0
  __u32 unused;
  __u64 values[kArgumentSlots];
};

enum {
  kRangeWasSeen = 1,
  kRangeIsMapped = 2,
  kRangeIsReadable = 4,
  kRangeIsWritable = 8,
  kRangeIsShared = 16,
  kRangeIsFile = 32,
  kRangeIsDevice = 64,
  kRangeIsHuge = 128,

  kAccessesThatWrite = 0x1b,  // local write, remote write, remote atomic, and binding a window
};

// Of a range that could not be pinned: its first part that cannot be, or else its first file, or else its start.
struct RangePart {
  __u64 address;
  __u32 flags;
  char name[kMappingNameBytes];  // of the file, without its folder
};

struct Attempt {
  struct VerbArguments arguments;
  struct RangePart part;
};

static inline int can_be_pinned(__u32 flags, __u64 access) {
  const __u32 needed = kRangeIsMapped | kRangeIsReadable | ((access & kAccessesThatWrite) != 0 ? kRangeIsWritable : 0);
  return (flags & (needed | kRangeIsDevice)) == needed ? 1 : 0;
}

#ifdef __cplusplus
// Only ever append to these two.
enum class Verb : __u8 {
  create,  // any that has no name here
  open_device,
  alloc_pd,
  create_cq,
  create_qp,
  create_srq,
  reg_mr,
  rereg_mr,
  reg_dmabuf_mr,
  alloc_mw,
  create_ah,
  modify_qp,
  create_comp_channel,
  open_event_file,
  create_flow,
  alloc_dm,
  open_xrcd,
  devx_obj_create,
  devx_umem_reg,
  alloc_uar,
  hold_device,      // no command: the device went while its context was open
  open_node,        // of /dev/infiniband. RangePart has its name
  keep_from_child,  // the madvise that libibverbs makes before it registers, after ibv_fork_init
  cm_command,       // any of rdma_cm
  cm_bind,
  cm_listen,
  cm_resolve_addr,
  cm_resolve_route,
  cm_connect,
  cm_accept,
  transfer,  // no command: a connected QP failed
};

// Both ends are named, so that a verb which is appended is taken for a create.
constexpr bool is_outside_uverbs(Verb verb) { return verb >= Verb::open_node && verb <= Verb::transfer; }
constexpr bool is_of_connection(Verb verb) { return verb >= Verb::cm_command && verb <= Verb::transfer; }

constexpr bool takes_handle(Verb verb) {
  return verb != Verb::modify_qp && verb != Verb::create_comp_channel && verb != Verb::open_event_file &&
         verb != Verb::hold_device && !is_outside_uverbs(verb);
}

enum class Field : __u8 {
  none,
  address,
  length,
  access,
  iova,
  flags,
  cqe,
  comp_vector,
  qp_type,
  max_send_wr,
  max_recv_wr,
  max_send_sge,
  max_recv_sge,
  max_inline_data,
  max_wr,
  max_sge,
  srq_type,
  mw_type,
  dgid_start,  // the first 8 bytes, as they lie in memory
  dgid_end,
  dlid,
  gid_index,
  port,
  is_global,
  attr_mask,
  qp_state,
  opcode,  // this and the syndrome are big-endian
  firmware_status,
  syndrome,
  // Runs of the bytes of a modify_qp, from the member that each names on. lib/causes takes them apart.
  from_sgid_index,
  from_attr_mask,
  from_qp_access_flags,
  from_qp_state,
  from_port_num,
  transition,  // the QP's state, and above that byte its type
  sgid_start,
  sgid_end,
  peer_port,  // these two are big-endian
  own_port,
  reject_reason,
  private_data_len,
  // The parts of those runs.
  cur_qp_state,
  qkey,
  pkey_index,
  path_mtu,
  max_rd_atomic,
  max_dest_rd_atomic,
  port_num,
  timeout,
};
static_assert(Field{kFieldAddress} == Field::address && Field{kFieldOpcode} == Field::opcode &&
              Field{kFieldPeer} == Field::dgid_start && Field{kFieldTransition} == Field::transition &&
              Field{kFieldPrivateData} == Field::private_data_len);
static_assert(Verb{kOpenNode} == Verb::open_node && Verb{kCmAccept} == Verb::cm_accept);

}  // namespace rdmacg
#endif
