// The label "gpus": a job's whole GPUs on this node, and at least one if it has a MIG slice or a shard.
#pragma once

#include <optional>
#include <string_view>

#include "protocol/resource.h"

namespace rdmacg::cli {

// Slurm counts each MIG slice as a device. Only its name in `visible`, as in CUDA_VISIBLE_DEVICES, gives it away.
Count whole_gpus(Count devices, std::string_view visible);

// From lists such as "gpu:a100:2(IDX:0-1),nic:1", with spaces between them. All but one may be forged, so the least
// counts. Empty if none has a GPU or a part of one.
std::optional<Count> gpus_in_gres(std::string_view lists);

}  // namespace rdmacg::cli
