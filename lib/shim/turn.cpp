#include "shim/turn.h"

#include <linux/futex.h>

#include <atomic>
#include <climits>

namespace rdmacg::shim {
namespace {

// The kernel kills a process that has one of these blocked when it raises it, whatever the handler.
constexpr std::uint64_t kFaults =
    mask_of(SIGSEGV) | mask_of(SIGBUS) | mask_of(SIGILL) | mask_of(SIGFPE) | mask_of(SIGTRAP) | mask_of(SIGSYS);

// The holder's process id, so that a forked child can take over a lock that its parent held.
constinit std::atomic<int> holder{0};
constexpr int kHasWaiters = 1 << 30;

}  // namespace

Turn::Turn() {
  for (;;) {
    blocked_.emplace(~kFaults);
    pid_ = static_cast<int>(syscall(SYS_getpid));
    int seen = holder.load();
    while ((seen & ~kHasWaiters) != pid_) {
      if (holder.compare_exchange_strong(seen, pid_)) return;
    }
    blocked_.reset();
    const int contended = pid_ | kHasWaiters;
    if (seen == contended || holder.compare_exchange_strong(seen, contended)) {
      syscall(SYS_futex, &holder, FUTEX_WAIT_PRIVATE, contended, nullptr);
    }
  }
}

// All are woken: a single one might jump out of a signal handler, and leave the others asleep.
Turn::~Turn() {
  if ((holder.exchange(0) & kHasWaiters) != 0) syscall(SYS_futex, &holder, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool Turn::holds_back_a_signal() const { return blocked_ && (pending_signals() & ~blocked_->before()) != 0; }

}  // namespace rdmacg::shim
