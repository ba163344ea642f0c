#include "shim/credit.h"

#include <cstdio>
#include <cstring>

#include "protocol/close_notifier.h"
#include "shim/command.h"
#include "shim/daemon_link.h"
#include "shim/notice.h"
#include "shim/own_memory.h"
#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

// mlx5 tries a refused open six times, each with a new account, so this flag belongs to the process.
constinit std::atomic<bool> told_of_open{false};

using Reason = std::array<char, 320>;

void tell_once(Context& context, std::uint32_t resource, const char* line) {
  if (*line == '\0' || resource >= kResourceSlots) return;
  const std::uint32_t bit = 1U << resource;
  const bool told = resource == index_of(Resource::hca_handle) ? told_of_open.exchange(true)
                                                               : (context.page().told.fetch_or(bit) & bit) != 0;
  if (!told) notice(line);
}

[[noreturn]] void terminate_process(const char* line) {
  notice(line);
  syscall(SYS_kill, syscall(SYS_getpid), SIGKILL);
  // The first process of a container is immune to its own signals.
  for (;;) syscall(SYS_exit_group, 128 + SIGKILL);
}

// Has the daemon make the account first, if it turns out not to have it. Returns as ask_daemon() does.
int ask_as(Context& context, const VerbsIoctl& call, Request& request, Reply& reply) {
  if (context.enrolled) {
    if (const int error = ask_daemon(request, reply)) return error;
    if (reply.verdict != Verdict::unknown) return 0;
  }
  request.type = RequestType::open;
  const auto close = [](void* ended) { static_cast<Context*>(ended)->close(); };
  const int error = ask_daemon(request, reply, {},
                               context.predecessor == nullptr ? Meanwhile{} : Meanwhile{close, context.predecessor});
  context.note_neighbours(error == 0 ? reply.value : 0);
  if (error != 0) return error;
  context.enrolled = reply.verdict != Verdict::rejected;
  if (context.established) report_opened(context, call);
  return 0;
}

// Applies on_daemon_loss. False is a refusal.
bool decide_alone(Context& context, const Amounts& tickets, const char* reason) {
  Counters& counters = context.page().counters;
  if (deny_on_loss()) {
    for (const Resource resource : kResources) {
      if (counters.of[resource].covers(tickets[resource]) || (counters.observed_only & bit_of(resource)) != 0) {
        continue;
      }
      std::array<char, 448> line{};
      std::snprintf(line.data(), line.size(),
                    "refused %s: %.320s, and on_daemon_loss is \"deny\" (see: rdmactl doctor)", key_of(resource),
                    reason);
      tell_once(context, static_cast<std::uint32_t>(resource), line.data());
      return false;
    }
  }
  counters.overdrawn = 1;
  return true;
}

// For a socket that the process cannot use at all, which no waiting would mend.
Reason why_unreachable(int error) {
  Reason reason{};
  if (error == EMFILE || error == ENFILE) {
    std::snprintf(reason.data(), reason.size(), "no descriptor left to reach rdmacgd (see: ulimit -n)");
  } else {
    std::snprintf(reason.data(), reason.size(),
                  "cannot reach %.108s/%s (start rdmacgd, or bind %.108s into the container)", runtime_dir(),
                  kShimSocket, runtime_dir());
  }
  return reason;
}

// A daemon that is only away counts the job when it returns. The job is told only if it cannot reach one at all.
bool decide_without_answer(Context& context, const Amounts& tickets, int error) {
  if (error == ETIMEDOUT || context.enrolled) return decide_alone(context, tickets, "rdmacgd does not answer");
  const Reason reason = why_unreachable(error);
  if (!decide_alone(context, tickets, reason.data())) return false;
  if (std::strcmp(runtime_dir(), kNoRuntimeDir) != 0) notice_not_metered(reason.data());
  return true;
}

// The page goes on counting, for a daemon that finds it after the kernel meter has gone. That daemon removes
// the flag first, so the second look tells whether the allowances were written too late.
bool leave_to_kernel(Context& context) {
  if (context.enrolled || !is_left_to_kernel()) return false;
  for (Counter& counter : context.counters().of.values) counter.allowance = kUnlimited;
  if (is_left_to_kernel()) return true;
  for (Counter& counter : context.counters().of.values) counter.allowance = 0;
  return false;
}

}  // namespace

bool obtain_credit(Context& context, const VerbsIoctl& call, const Amounts& amounts, const Amounts& tickets) {
  const KeepErrno keep;
  if (context.page().ended != 0) return true;  // the device is gone: let the kernel say so
  if (leave_to_kernel(context)) return true;
  Request request = context.request(RequestType::ask);
  request.amounts = amounts;
  request.tickets = tickets;
  request.streak = refusal_streak;
  Reply reply;
  if (const int error = ask_as(context, call, request, reply)) return decide_without_answer(context, tickets, error);

  switch (reply.verdict) {
    case Verdict::ok:
      return true;
    case Verdict::terminate:
      terminate_process(reply.line.data());
    case Verdict::refused:
      ++refusal_streak;
      tell_once(context, reply.resource, reply.line.data());
      return false;
    default:
      if (!decide_alone(context, tickets, reply.line.data())) return false;
      notice_not_metered(reply.line.data());
      return true;
  }
}

bool allow_without_account() {
  if (is_left_to_kernel()) return true;
  const bool deny = deny_on_loss();
  if (!deny) {
    notice_not_metered("no descriptor, memory or file size left for an account (see: ulimit -n -v -f)");
  } else if (!told_of_open.exchange(true)) {
    notice("refused hca_handle: no descriptor, memory or file size left for an account (see: ulimit -n -v -f)");
  }
  return !deny;
}

void report_opened(Context& context, const VerbsIoctl& call) {
  const KeepErrno keep;
  if (context.established) told_of_open = false;
  if (!context.enrolled) return;
  const auto send = [&](void* command) { return call.next(call.fd, RDMA_VERBS_IOCTL, command); };
  const int close_notifier = context.established ? make_close_notifier(call.header->driver_id, send) : -1;
  tell_daemon(context.request(RequestType::opened), close_notifier);
  // Holding it would block the removal of the device for as long as the process lives.
  if (close_notifier >= 0) close_fd(close_notifier);
}

void report_failure(Context& context, const VerbsIoctl& call, const Amounts& amounts) {
  const int error = errno;
  if (error == ENOTTY || error == EPROTONOSUPPORT) return;  // libibverbs sends it again in another form
  Request request = context.request(RequestType::failed);
  request.amounts = amounts;
  request.error = error;
  const bool may_be_refusal = (error == ENOMEM || error == EAGAIN) && is_left_to_kernel();
  if (!context.enrolled && !may_be_refusal) return;
  Attempt attempt{read_arguments(*call.header), {}};
  if (error == EFAULT) attempt.part = find_unpinnable(attempt.arguments);
  // Wait for the answer, so that the daemon looks for the cause before the process changes or ends.
  Reply reply;
  if (ask_daemon(request, reply, {reinterpret_cast<const char*>(&attempt), sizeof attempt}) != 0) reply = {};
  tell_once(context, reply.resource, reply.line.data());
  // rdma.max refuses with EAGAIN, on which registration caches spin. A driver's own EAGAIN does mean "try again".
  errno = error == EAGAIN && reply.value == kRefusedByRdmaMax ? ENOMEM : error;
}

}  // namespace rdmacg::shim
