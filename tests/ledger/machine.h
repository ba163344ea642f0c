// What the programs run on: maps, a clock, and threads that take turns as a seed decides.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "tests/ledger/helpers.h"

namespace rdmacg::test {
namespace kernel {
#include "bpf/kernel_types.h"
}

struct Task : kernel::task_struct {
  kernel::pt_regs registers;
};

// Empties every map, and starts the clock and the chances again.
void reset_machine(unsigned seed);

// From 0 to `count` - 1.
unsigned pick(std::size_t count);
inline bool one_in(unsigned count) { return count != 0 && pick(count) == 0; }

// Runs `body` as each of the tasks, until all have ended. A thread gives way at one step in `turn`, and at each
// yield().
void run_threads(const std::vector<Task*>& tasks, unsigned turn, const std::function<void(Task&)>& body);
void yield();

}  // namespace rdmacg::test
