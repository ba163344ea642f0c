// For the probe of a pod.
#include "cli/common/client.h"
#include "cli/common/command_line.h"

namespace rdmacg::cli {

int ping(CommandLine& line) {
  line.parse({"rdmactl __ping"});
  ping_daemon();
  return 0;
}

}  // namespace rdmacg::cli
