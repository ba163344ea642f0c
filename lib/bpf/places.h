// Finds the counters of a process's cgroups, and makes them with the limits that the policy gives. No daemon takes
// part.
#pragma once

#include "bpf/counters.h"

INLINE struct Rules* rules_at(__u32 which) { return bpf_map_lookup_elem(&rules, &which); }

// Where the machines of Rules stand.
struct Match {
  __u16 rules;  // which of the two sets
  __u16 state;
  __u16 preset_states[2];
};

// Returns whether anything can still match.
FUNCTION match_byte(struct Match* match, __u32 byte) {
  const struct Rules* table = match ? rules_at(match->rules) : 0;
  if (!table) return false;
  const __u64 symbol = table->symbol_of[below(byte, 256)];
  match->state = table->next[below(match->state * table->symbols + symbol, kMaxTransitions)];
  for (int each = 0; each < 2; ++each) {
    const struct Presets* presets = &table->presets[each];
    const __u64 step = match->preset_states[each] * presets->symbols + presets->symbol_of[below(byte, 256)];
    match->preset_states[each] = presets->next[below(step, kMaxPresetTransitions)];
  }
  return (match->state | match->preset_states[0] | match->preset_states[1]) != 0;
}

struct NameWalk {
  __u64 name;
  struct Match match;
};

LOOP_BODY(read_byte, struct NameWalk* walk) {
  __u8 byte;
  bpf_probe_read_kernel(&byte, 1, (void*)(walk->name + *turn));
  return byte == 0 || *turn >= kNameBytes || !match_byte(&walk->match, byte);
}

FUNCTION match_name(struct Match* match, __u64 name, __u32 made_by_root) {
  if (!match) return 0;
  struct NameWalk walk = {name, *match};
  match_byte(&walk.match, made_by_root ? '/' : 0);
  loop(read_byte, &walk);
  *match = walk.match;
  return 0;
}

FUNCTION column_of(__u32 which, __u64 device) {
  const struct Rules* table = rules_at(which);
  for (int index = 0; table && index < kMaxDevices && table->devices[index] != 0; ++index) {
    if (table->devices[index] == device) return table->column_of[index];
  }
  return 0;
}

// A device's number can pass to another, and its folder in sysfs cannot.
INLINE __u64 device_of(__u64 file) {
  const struct inode* inode = READ((struct file*)file, f_inode);
  return READ(inode, i_cdev, kobj.parent, sd, id) << 32 | READ(inode, i_rdev);
}

// A walk from the root down to a process's cgroup. It ends with a reference to `leaf` and to `workload`.
struct Descent {
  struct Word last;  // the cgroup at which it ends
  __u64 device;
  __u32 leaf;
  __u32 workload;
  struct Match match;
  __u16 column;
  __u8 first_level;
  __u8 levels;
  __u8 made_by_root;
  __u8 has_workload;  // or there was no room for it
  __u8 is_part;
  __u8 has_own_counter;  // it has reached the last level
};

FUNCTION only_root_writes(__u64 folder) {
  const struct kernfs_node* node = (void*)folder;
  const struct kernfs_iattrs* owner = READ(node, iattr);
  const __u32 mode = READ(node, mode);
  return READ(owner, ia_uid.val) == 0 && !(mode & 02) && (READ(owner, ia_gid.val) == 0 || !(mode & 020));
}

// The daemon's root is further down where it sees only a part of the hierarchy.
enum { kRootLevels = 8, kDeepest = kRootLevels + kMaxLevels };

// Moves up to the ancestor at that level, by kDeepest steps at most. Returns whether it is there.
FUNCTION climb(struct Word* cgroup, __u32 level) {
  if (!cgroup) return true;
  int steps = READ((struct cgroup*)cgroup->bits, level) - level;
  NOT_UNROLLED for (int step = 0; step < kDeepest; ++step, --steps) {
    keep_as_written(steps);
    if (steps <= 0) return true;
    cgroup->bits = (__u64)READ((struct cgroup*)cgroup->bits, self.parent, cgroup);
  }
  return false;
}

FUNCTION find_seed(const struct Descent* walk, __u32 level, struct Seed* seed) {
  if (!walk || !seed) return 0;
  struct Word cgroup = walk->last;
  climb(&cgroup, walk->first_level + level);
  const struct kernfs_node* folder = READ((struct cgroup*)cgroup.bits, kn);
  *seed = (struct Seed){{READ(folder, id), walk->device}, level == 0 ? 0 : (__u64)READ(folder, name), walk->leaf};
  seed->root_only = level == 0 || only_root_writes((__u64)folder);
  return 0;
}

// False at the end. Where there is no room for a counter, its parent pays.
FUNCTION descend(struct Descent* walk, __u32 level) {
  if (!walk) return false;
  struct Seed seed = {};
  find_seed(walk, level, &seed);
  if (level != 0) match_name(&walk->match, seed.name, walk->made_by_root);

  const struct Rules* table = rules_at(walk->match.rules);
  if (!table) return false;
  const __u64 outcome = table->outcome_of[below(walk->match.state, kMaxStates)];
  // A limit on a cgroup that root made must not lapse because its workload has used up its share.
  seed.paid_by = walk->made_by_root && outcome != 0 ? 0 : walk->workload;
  seed.preset = table->presets[0].preset_of[below(walk->match.preset_states[0], kMaxPresetStates)] |
                table->presets[1].preset_of[below(walk->match.preset_states[1], kMaxPresetStates)];
  const __u32 slot =
      get_counter(&seed, &table->templates[below(outcome * table->columns + walk->column, kMaxTemplates)]);
  struct Counter* counter = counter_at(slot);
  if (!counter) return false;
  put_counter(walk->leaf);
  walk->leaf = slot;
  walk->has_own_counter = level + 1 == walk->levels;

  counter->is_used = true;
  counter->is_part = walk->is_part;
  if (seed.preset != kNoPreset || outcome != 0 || (walk->has_own_counter && !walk->is_part)) counter->has_record = true;
  if (!walk->has_workload && (seed.preset != kNoPreset || !seed.root_only || walk->has_own_counter)) {
    seed.key.device = seed.parent = 0;
    walk->workload = get_counter(&seed, &table->templates[0]);
    walk->has_workload = true;
  }
  walk->is_part |= seed.preset >= kWholePreset;
  walk->made_by_root &= seed.root_only;
  return true;
}

LOOP_BODY(descend_to, struct Descent* walk) { return *turn >= walk->levels || !descend(walk, *turn); }

// In the hierarchy that the daemon follows. A global function cannot return an address.
FUNCTION find_cgroup(struct Word* found, __u64 task) {
  const struct css_set* set = READ(TASK(task), cgroups);
  if (!found) return 0;
  found->bits = shared.hierarchy == 0 ? (__u64)READ(set, dfl_cgrp) : 0;
  const __u64 head = (__u64)set + bpf_core_field_offset(struct css_set, cgrp_links);
  __u64 link = word_at(head);
  for (int tries = 0; tries < 32 && link != head && !found->bits; ++tries, link = word_at(link)) {
    const struct cgroup* each =
        READ((struct cgrp_cset_link*)(link - bpf_core_field_offset(struct cgrp_cset_link, cgrp_link)), cgrp);
    if (READ(each, root, hierarchy_id) == shared.hierarchy) found->bits = (__u64)each;
  }
  return 0;
}

INLINE __u64 cgroup_id_of(__u64 task) {
  struct Word own = {};
  find_cgroup(&own, task);
  return READ((struct cgroup*)own.bits, kn, id);
}

INLINE __u64 current_cgroup_id(const struct task_struct* current) {
  return shared.hierarchy == 0 ? current->cgroups->dfl_cgrp->kn->id : cgroup_id_of(bpf_get_current_task());
}

LOOP_BODY(climb_on, struct Word* cgroup) { return climb(cgroup, kDeepest - 1) != 0; }

// False if the task is not below the daemon's root.
FUNCTION find_ancestors(struct Descent* walk, __u64 task) {
  struct Word own = {};
  find_cgroup(&own, task);
  if (!walk || !own.bits) return false;
  loop(climb_on, &own);
  walk->last = own;
  const __u32 depth = READ((struct cgroup*)own.bits, level);
  for (int level = kRootLevels - 1; level >= 0; --level) {
    climb(&own, level);
    walk->first_level = level;
    walk->levels = depth - level < kMaxLevels ? depth - level + 1 : kMaxLevels;
    if (level <= depth && READ((struct cgroup*)own.bits, kn, id) == shared.root_cgroup) return true;
  }
  return false;
}

INLINE bool find_place(struct Descent* walk, __u64 task, __u64 device) {
  *walk = (struct Descent){.device = device, .match = {ONCE(shared.rules), 1, {1, 1}}, .made_by_root = true};
  if (!find_ancestors(walk, task)) return false;
  walk->column = column_of(walk->match.rules, walk->device);
  loop(descend_to, walk);
  return walk->leaf != 0;
}
