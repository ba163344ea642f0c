// Reads what the kernel really holds. These are the only reads of the structs of ib_uverbs.
#pragma once

#include "bpf/decode.h"

enum { kMrType = 7, kDevxType = kDriverSpace + 1, kUarType = kDriverSpace + 8, kChunk = 64 };

// What an object is charged as.
struct Charge {
  __u64 kind;
  __s64 bytes;
};

static __always_inline __u64 ufile_of(__u64 object) { return word_at(object + constants.layout.object_file); }
static __always_inline __u64 context_of(__u64 ufile) { return word_at(ufile + constants.layout.file_context); }

static __always_inline __u32 type_of(__u64 object) {
  return word_at(word_at(object + constants.layout.object_type) + constants.layout.type_id);
}

static __always_inline __u32 kind_of_type(__u32 type) {
  switch (type) {
    case 1:
      return kPd;
    case 3:
      return kCq;
    case 4:
      return kQp;
    case 5:
      return kSrq;
    case 6:
      return kAh;
    case kMrType:
      return kMr;
    case 8:
      return kFmr;
    case kUarType:  // only mlx5 has so many types of its own
      return kUar;
    default:
      return kOther;
  }
}

// Takes every MR to be pinned whole, and every DEVX key to be direct. Returns the object's type.
FUNCTION read_charge(__u64 object, struct Charge* charge) {
  if (!charge) return 0;
  const __u32 type = type_of(object);
  *charge = (struct Charge){kind_of_type(type)};
  if (type != kMrType && (type != kDevxType || constants.layout.devx_id == 0)) return type;
  const __u64 body = word_at(object + constants.layout.object_body);
  if (type == kMrType) {
    charge->bytes =
        whole_pages(word_at(body + constants.layout.mr_address), word_at(body + constants.layout.mr_length));
  } else {
    charge->kind = kind_of_opcode(word_at(body + constants.layout.devx_id) >> 32 & 0xffff);
  }
  return type;
}

// The same, corrected by the object's record. Returns whether it has one.
static __always_inline bool charge_of(__u32 slot, struct Account* account, __u64 object, struct Charge* charge) {
  const __u32 type = read_charge(object, charge);
  const bool may_have = account->records > 0 && (type == kMrType || type >= kDriverSpace);
  const struct Record* record = may_have ? bpf_map_lookup_elem(&records, &object) : 0;
  const bool has = record && record->account == slot;
  if (has) *charge = (struct Charge){record->kind, record->bytes};
  if (account->ignores_bytes) charge->bytes = 0;
  return has;
}

static __always_inline void count_records(struct Account* account, __s64 change) {
  struct Node* guard = node_at(account->guard);
  add(account->records, change);
  if (guard) add(guard->guard.taken[kRecordTable], change);
}

static __always_inline void drop_record(struct Account* account, __u64 object) {
  if (account->records > 0 && bpf_map_delete_elem(&records, &object) == 0) count_records(account, -1);
}

FUNCTION keep_record(__u32 slot, __u64 object, __u32 kind, __s64 bytes) {
  struct Account* account = account_at(slot);
  const struct Record record = {bytes, kind, slot};
  if (!account) return false;
  if (bpf_map_update_elem(&records, &object, &record, BPF_ANY) == 0) {
    count_records(account, 1);
    return true;
  }
  note_overflow(kRecordTable);
  // Its MRs would otherwise count as pinned when they are not.
  account->ignores_bytes = account->is_doubted = true;
  return false;
}

// A context's handles are an xarray, which can be read without its lock.

static __always_inline bool is_branch(__u64 entry) { return (entry & 3) == 2 && entry > 4096; }
static __always_inline __u32 shift_of(__u64 branch) { return READ((struct xa_node*)(branch - 2), shift) & 63; }
static __always_inline __u64 head_of(__u64 xarray) { return xarray + bpf_core_field_offset(struct xarray, xa_head); }

static __always_inline __u64 chunks_in(__u64 xarray) {
  const __u64 head = word_at(head_of(xarray));
  return is_branch(head) ? 1ULL << shift_of(head) : 1;
}

// Up to kChunk neighbouring entries.
struct Chunk {
  __u64 address;
  __u64 size;
};

FUNCTION find_chunk(__u64 xarray, __u64 number, struct Chunk* chunk) {
  if (!chunk) return false;
  __u64 entry = word_at(head_of(xarray));
  *chunk = (struct Chunk){head_of(xarray), 1};
  if (!is_branch(entry)) return number == 0;
  if (number >> shift_of(entry)) return false;
  for (int level = 0; level < 6 && is_branch(entry); ++level) {
    const __u32 shift = shift_of(entry);
    *chunk = (struct Chunk){entry - 2 + bpf_core_field_offset(struct xa_node, slots), kChunk};
    if (shift == 0) return true;
    entry = word_at(chunk->address + 8 * ((number * kChunk >> shift) % kChunk));
  }
  return false;
}

static __always_inline __u64 object_in(const struct Chunk* chunk, __u64 index) {
  const __u64 entry = index < chunk->size ? word_at(chunk->address + 8 * index) : 0;
  return entry & 3 ? 0 : entry;
}

static __always_inline __u64 object_at(__u64 xarray, __u32 handle) {
  struct Chunk chunk = {};
  return find_chunk(xarray, handle / kChunk, &chunk) ? object_in(&chunk, handle % kChunk) : 0;
}
