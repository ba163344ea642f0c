// Reads a uverbs ioctl: what it would do to the context's handles.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <cstring>

#include "protocol/attempt.h"
#include "uverbs/command_table.h"

namespace rdmacg::shim {

using uverbs::Action;

struct Command {
  Action action = Action::pass;
  Resource kind = Resource::other;
  bool on_demand = false;           // the range is registered without being pinned
  bool new_range = false;           // reregister: `bytes` replaces the old size
  bool new_access = false;          // reregister: `on_demand` replaces the old setting
  Count bytes = 0;                  // of the range, in whole pages
  const void* handle_at = nullptr;  // for a create, the kernel fills this in

  [[nodiscard]] std::uint32_t handle() const {
    std::uint32_t value = 0;
    std::memcpy(&value, handle_at, sizeof value);
    return value;
  }
};

// No address space is larger, so the kernel rejects a longer range unless it is on demand.
inline constexpr Count kMaxRangeBytes = Count{1} << 56;

// A malformed command decodes as Action::pass, and the kernel rejects it.
Command decode(const ib_uverbs_ioctl_hdr& header);

// For a command that decodes as unknown.
CommandId identify(const ib_uverbs_ioctl_hdr& header);

// For a command that has just failed, and set errno.
VerbArguments read_arguments(const ib_uverbs_ioctl_hdr& header);

}  // namespace rdmacg::shim
