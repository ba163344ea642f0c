#pragma once

#include "base/json.h"
#include "model/labels.h"

namespace rdmacg::cli {

// The daemon's reply. Null if no daemon answers; the change then waits in the runtime folder for the next one.
Json label_job(const model::LabelChange& change);

// What a request that is too large gets, by the reply: "qp=600 on mlx5_0; qp=8192 on mlx5_1, mlx5_2". Else empty.
std::string bounds_text(const Json& reply);

}  // namespace rdmacg::cli
