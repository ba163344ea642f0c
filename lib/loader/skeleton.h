// What bpftool made of lib/bpf.
#pragma once

#include "bpf/tables.h"

// It names the programs' structs as C does.
using rdmacg::bpf::Constants;
using rdmacg::bpf::Shared;

#include <meter.skel.h>

namespace rdmacg::loader {

using ProgramList = decltype(meter_bpf::progs);
using Program = bpf_program* ProgramList::*;

}  // namespace rdmacg::loader
