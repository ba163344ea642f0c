// Makes the nodes of a process's cgroups, with the limits that the policy gives them. No daemon takes part.
#pragma once

#include "bpf/maps.h"

static __always_inline struct Rules* rules_at(__u32 which) { return bpf_map_lookup_elem(&rules, &which); }

FUNCTION next_state(__u32 which, __u32 state, __u32 byte) {
  const struct Rules* table = rules_at(which);
  if (!table) return 0;
  return table->next[below(state * table->symbols + table->symbol_of[below(byte, 256)], kMaxTransitions)];
}

struct NameWalk {
  __u64 name;
  __u32 rules;
  __u32 state;
};

static long read_byte(__u32 index, struct NameWalk* walk) {
  __u8 byte;
  bpf_probe_read_kernel(&byte, 1, (void*)(walk->name + index));
  if (byte != 0) walk->state = next_state(walk->rules, walk->state, byte);
  return byte == 0 || walk->state == 0;
}

FUNCTION state_after(__u32 which, __u32 state, __u64 name, __u32 made_by_root) {
  struct NameWalk walk = {name, which, next_state(which, state, made_by_root ? '/' : 0)};
  bpf_loop(kNameBytes, read_byte, &walk, 0);
  return walk.state;
}

FUNCTION column_of(__u32 which, __u32 device) {
  const struct Rules* table = rules_at(which);
  for (int index = 0; table && index < kMaxDevices && table->devices[index] != 0; ++index) {
    if (table->devices[index] == device) return table->column_of[index];
  }
  return 0;
}

FUNCTION set_limits(struct Node* node, const struct Limits* limits) {
  if (!node || !limits) return 0;
  __u64 lacking = 0;  // worked out without a branch, which would double the verifier's work for each key
  for (int key = 0; key < kKeys; ++key) {
    node->of[key] = (struct Gauge){.limits = {limits->enforced[key], limits->enforced[key]},
                                   .observed_limit = limits->observed[key]};
    lacking |= limits->enforced[key] ^ kNoLimit;
  }
  node->is_limited = lacking != 0;
  node->may_use_reserve = limits->may_use_reserve;
  return 0;
}

// What a new node is made of.
struct Seed {
  struct NodeKey key;
  __u64 name;
  __u32 parent;
  __u32 paid_by;
  __u32 root_only;
};

static __always_inline void change_refs(__u32 slot, __s64 change) {
  struct Node* node = node_at(slot);
  if (node) add(node->refs, change);
}

FUNCTION find_node(__u64 cgroup, __u64 device) {
  const __u32* found = bpf_map_lookup_elem(&node_index, &(struct NodeKey){cgroup, device});
  const __u32 slot = found ? *found : 0;
  struct Node* node = node_at(slot);
  return node && hold((struct Word*)&node->refs) ? slot : 0;
}

static __always_inline void link_node(const struct Node* node, __s64 change) {
  struct Node* payer = node_at(node->paid_by);
  change_refs(node->parent, change);
  change_refs(node->paid_by, change);
  if (payer) add(payer->guard.taken[kNodeTable], change);
}

// Finds or makes it, and returns it with a reference. 0 if there is no room.
FUNCTION get_node(const struct Seed* seed, const struct Limits* limits) {
  if (!seed) return 0;
  const struct NodeKey key = seed->key;
  __u32 slot = find_node(key.cgroup, key.device);
  if (slot != 0) return slot;
  const struct Node* payer = node_at(seed->paid_by);
  if (payer && payer->guard.taken[kNodeTable] >= kNodeQuota) return 0;
  struct Node* node = node_at(slot = take_slot(kNodeTable));
  if (!node) return 0;
  __builtin_memset(node, 0, __builtin_offsetof(struct Node, of));
  node->cgroup = seed->key.cgroup;
  node->device = seed->key.device;
  node->parent = seed->parent;
  node->paid_by = seed->paid_by;
  node->root_only = seed->root_only;
  bpf_probe_read_kernel_str(node->name, sizeof node->name, (void*)seed->name);
  set_limits(node, limits);
  node->refs = 2;
  if (bpf_map_update_elem(&node_index, &key, &slot, BPF_NOEXIST) == 0) {
    link_node(node, 1);
    announce_node(slot);
    return slot;
  }
  node->refs = 0;  // another thread was first
  clear_bit(shared.node_slots, slot);
  return find_node(key.cgroup, key.device);
}

// False while an account or another node names it.
FUNCTION free_node(__u32 slot) {
  struct Node* node = node_at(slot);
  if (!node || !swap_if(node->refs, 1, 0)) return false;
  const struct NodeKey key = {node->cgroup, node->device};
  bpf_map_delete_elem(&node_index, &key);
  struct Node* parent = node_at(node->parent);
  for (int each = 0; parent && each < kKeys; ++each) {
    add(parent->created[each], node->created[each]);
    add(parent->held_at_end[each], node->held_at_end[each]);
  }
  link_node(node, -1);
  clear_bit(shared.node_slots, slot);
  return true;
}

// A walk from the root down to a process's cgroup. It ends with a reference to `leaf` and to `guard`.
struct Descent {
  __u64 ancestors;  // the address of the root's entry
  __u32 levels;
  __u32 device;
  __u32 rules;
  __u32 column;
  __u32 state;
  __u32 leaf;
  __u32 guard;
  __u32 made_by_root;
};

FUNCTION only_root_writes(__u64 folder) {
  const struct kernfs_node* node = (void*)folder;
  const struct kernfs_iattrs* owner = READ(node, iattr);
  const __u32 mode = READ(node, mode);
  return READ(owner, ia_uid.val) == 0 && !(mode & 02) && (READ(owner, ia_gid.val) == 0 || !(mode & 020));
}

// False at the end. Where there is no room for a node, its parent pays.
FUNCTION descend(struct Descent* walk, __u32 level) {
  if (!walk) return false;
  const struct kernfs_node* folder = READ((struct cgroup*)word_at(walk->ancestors + 8 * level), kn);
  struct Seed seed = {{READ(folder, id), walk->device}, (__u64)READ(folder, name), walk->leaf};
  seed.root_only = level == 0 || only_root_writes((__u64)folder);
  seed.paid_by = walk->made_by_root ? 0 : walk->guard;
  if (level != 0) walk->state = state_after(walk->rules, walk->state, seed.name, walk->made_by_root);

  const struct Rules* table = rules_at(walk->rules);
  if (!table) return false;
  const __u64 outcome = table->outcome_of[below(walk->state, kMaxStates)];
  const __u32 slot = get_node(&seed, &table->templates[below(outcome * table->columns + walk->column, kMaxTemplates)]);
  struct Node* node = node_at(slot);
  if (!node) return false;
  node->is_used = true;
  change_refs(walk->leaf, -1);
  walk->leaf = slot;

  if (walk->made_by_root && (!seed.root_only || level + 1 == walk->levels)) {
    seed.key.device = seed.parent = 0;
    walk->guard = get_node(&seed, &table->templates[0]);
  }
  walk->made_by_root &= seed.root_only;
  return true;
}

static long descend_to(__u32 level, struct Descent* walk) { return !descend(walk, level); }

// Of the task's cgroup in the hierarchy that the daemon follows.
FUNCTION find_ancestors(struct Descent* walk, __u64 task) {
  const struct css_set* set = READ(TASK(task), cgroups);
  const __u64 head = (__u64)set + bpf_core_field_offset(struct css_set, cgrp_links);
  __u64 link = word_at(head);
  const struct cgroup* own = 0;
  for (int tries = 0; tries < 32 && link != head && !own; ++tries, link = word_at(link)) {
    const struct cgroup* each =
        READ((struct cgrp_cset_link*)(link - bpf_core_field_offset(struct cgrp_cset_link, cgrp_link)), cgrp);
    if (READ(each, root, hierarchy_id) == shared.hierarchy) own = each;
  }
  if (!walk || !own) return false;
  // The daemon's root is further down where it sees only a part of the hierarchy.
  const __u32 depth = READ(own, level);
  for (__u32 level = 0; level < 8 && level <= depth; ++level) {
    walk->ancestors = (__u64)own + bpf_core_field_offset(own->ancestors) + 8 * level;
    walk->levels = depth - level < kMaxLevels ? depth - level + 1 : kMaxLevels;
    if (READ((struct cgroup*)word_at(walk->ancestors), kn, id) == shared.root_cgroup) return true;
  }
  return false;
}

struct Place {
  __u32 leaf;
  __u32 guard;
};

static __always_inline bool find_place(struct Place* place, __u64 task, __u32 device) {
  struct Descent walk = {.device = device, .rules = ONCE(shared.rules), .state = 1, .made_by_root = true};
  if (!find_ancestors(&walk, task)) return false;
  walk.column = column_of(walk.rules, device);
  bpf_loop(walk.levels, descend_to, &walk, 0);
  *place = (struct Place){walk.leaf, walk.guard};
  return walk.leaf != 0;
}
