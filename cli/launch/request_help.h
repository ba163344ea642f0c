// What sbatch --rdma=help prints.
#pragma once

namespace rdmacg::cli {

// From this machine's policy files, since a login node has no daemon.
void print_request_help();

}  // namespace rdmacg::cli
