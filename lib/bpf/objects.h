// Reads what the kernel really holds. These are the only reads of the structs of ib_uverbs.
#pragma once

#include "bpf/decode.h"
#include "bpf/shares.h"

enum {
  kMrType = 7,
  kDevxType = kDriverSpace + 1,
  kUmemType = kDriverSpace + 2,
  kUarType = kDriverSpace + 8,
  kChunk = 64
};

INLINE __u64 ufile_of(__u64 object) { return word_at(object + constants.layout.object_file); }
INLINE __u64 context_of(__u64 ufile) { return word_at(ufile + constants.layout.file_context); }

INLINE __u32 type_of(__u64 object) {
  return word_at(word_at(object + constants.layout.object_type) + constants.layout.type_id);
}

INLINE __u32 kind_of_type(__u32 type) {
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
INLINE __u32 read_charge(__u64 object, struct Charge* charge) {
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

// The account that a record was made for, if that is still open on the file.
INLINE struct Account* account_in(const struct Record* record, __u64 ufile) {
  struct Account* account = record ? account_at(record->account) : 0;
  return account && (__u32)account->born == record->born && account->ufile == ufile && account->is_open ? account : 0;
}

INLINE bool has_records(const struct Account* main) { return main->records > 0 || main->has_sides; }

FUNCTION apply_record(__u32 slot, __u64 object, struct Charge* charge) {
  const struct Account* main = account_at(slot);
  const struct Record* record = bpf_map_lookup_elem(&records, &object);
  const struct Account* payer = main ? account_in(record, main->ufile) : 0;
  if (!payer || !charge) return false;
  // Skipped hooks can leave a record behind for the next object at that address.
  const __u32 type = type_of(object);
  if (type != kDevxType && kind_of_type(type) != record->kind) return false;
  *charge = (struct Charge){record->kind, record->is_foreign, true, record->account, record->bytes};
  if (payer->ignores_bytes) charge->bytes = 0;
  return true;
}

// What an object has been charged as: by its record, or else by its struct. Its file's main account is in `slot`.
INLINE void charge_of(const struct Account* main, __u32 slot, __u64 object, struct Charge* charge) {
  if (has_records(main) && apply_record(slot, object, charge)) return;
  read_charge(object, charge);
  charge->account = slot;
  if (main->ignores_bytes) charge->bytes = 0;
}

INLINE void count_records(struct Account* account, __s64 change) {
  add(account->records, change);
  count_taken(account->workload, kRecordTable, change);
}

// `slot` is the main account of its file.
FUNCTION drop_record(__u32 slot, __u64 object) {
  const struct Account* main = account_at(slot);
  if (!main) return 0;
  struct Account* payer = account_in(bpf_map_lookup_elem(&records, &object), main->ufile);
  if (bpf_map_delete_elem(&records, &object) == 0 && payer) count_records(payer, -1);
  return 0;
}

INLINE struct Account* main_of(struct Account* account) {
  struct Account* main = account_at(account->main);
  return main ? main : account;
}

INLINE void doubt(struct Account* account) { add(main_of(account)->doubts, 1); }

FUNCTION keep_record(__u64 object, const struct Charge* charge) {
  struct Account* account = charge ? account_at(charge->account) : 0;
  if (!account) return false;
  const struct Record record = {charge->bytes, account->born, charge->account, charge->kind, charge->is_foreign};
  if (has_share(account->workload, kRecordTable, 2 * kUsualWeight) &&
      bpf_map_update_elem(&records, &object, &record, BPF_ANY) == 0) {
    count_records(account, 1);
    return true;
  }
  note_overflow(kRecordTable);
  // Its MRs would otherwise count as pinned when they are not.
  account->ignores_bytes = true;
  doubt(account);
  return false;
}

// A context's handles are an xarray, which can be read without its lock.

INLINE bool is_branch(__u64 entry) { return (entry & 3) == 2 && entry > 4096; }
INLINE __u32 shift_of(__u64 branch) { return READ((struct xa_node*)(branch - 2), shift) & 63; }
INLINE __u64 head_of(__u64 xarray) { return xarray + bpf_core_field_offset(struct xarray, xa_head); }

INLINE __u64 chunks_in(__u64 xarray) {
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

INLINE __u64 object_in(const struct Chunk* chunk, __u64 index) {
  const __u64 entry = index < chunk->size ? word_at(chunk->address + 8 * index) : 0;
  return entry & 3 ? 0 : entry;
}

INLINE __u64 handles_of(const struct Account* account) { return account->ufile + constants.layout.file_handles; }

INLINE __u64 object_at(__u64 xarray, __u32 handle) {
  struct Chunk chunk = {};
  return find_chunk(xarray, handle / kChunk, &chunk) ? object_in(&chunk, handle % kChunk) : 0;
}
