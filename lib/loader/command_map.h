#pragma once

#include "bpf/tables.h"
#include "uverbs/command_table.h"

namespace rdmacg::loader {

// uverbs/command_table.h, in the form that the kernel programs read.
bpf::CommandTable command_map();

constexpr bpf::Action action_of(uverbs::Action action) {
  using enum uverbs::Action;
  switch (action) {
    case pass:
    case import:
    case probe:
      return bpf::kPass;
    case watch:
      return bpf::kWatch;
    case open:
      return bpf::kOpen;
    case create:
      return bpf::kCreate;
    case reregister:
      return bpf::kReregister;
    case destroy:
      return bpf::kDestroy;
    case unknown:
      break;
  }
  return bpf::kUnknown;
}

}  // namespace rdmacg::loader
