// What a meter saw of a command that failed. It is C and C++ at once, for the shim and the kernel programs.
// A shim sends it after a `failed` request, so fields may be added at the end of Attempt, and none may move.
#pragma once

#include <linux/types.h>

#ifdef __cplusplus
namespace rdmacg {
#endif

enum { kArgumentSlots = 11, kMappingNameBytes = 36 };
// As in Field. The last three slots are kept for the firmware's opcode, status and syndrome.
enum { kFieldAddress = 1, kFieldOpcode = 26, kVerdictSlot = kArgumentSlots - 3 };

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
  hold_device,  // no command: the device went while its context was open
};

constexpr bool takes_handle(Verb verb) {
  return verb != Verb::modify_qp && verb != Verb::create_comp_channel && verb != Verb::open_event_file &&
         verb != Verb::hold_device;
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
};
static_assert(Field{kFieldAddress} == Field::address && Field{kFieldOpcode} == Field::opcode);

}  // namespace rdmacg
#endif
