#include "shim/credit.h"

#include <cstdio>

#include "protocol/lifeline.h"
#include "shim/daemon_link.h"
#include "shim/notice.h"
#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

// A refused open leaves no context to remember its line by, and mlx5 tries each open six times.
constinit std::atomic<bool> told_of_open{false};

void tell_once(Account& account, std::uint32_t resource, const char* line) {
  if (*line == '\0' || resource >= kResourceSlots) return;
  const std::uint32_t bit = 1U << resource;
  const bool told = resource == index_of(Resource::hca_handle) ? told_of_open.exchange(true)
                                                               : (account.page().told.fetch_or(bit) & bit) != 0;
  if (!told) notice(line);
}

[[noreturn]] void terminate_process(const char* line) {
  notice(line);
  syscall(SYS_kill, syscall(SYS_getpid), SIGKILL);
  // The first process of a container is immune to its own signals.
  for (;;) syscall(SYS_exit_group, 128 + SIGKILL);
}

// Has the daemon make the account first, if it turns out not to have it. Returns as ask_daemon() does.
int ask_as(Account& account, const Call& call, Request& request, Reply& reply) {
  if (account.enrolled) {
    if (const int error = ask_daemon(request, reply)) return error;
    if (reply.verdict != Verdict::unknown) return 0;
  }
  request.type = RequestType::open;
  if (const int error = ask_daemon(request, reply)) return error;
  account.enrolled = reply.verdict != Verdict::rejected;
  if (account.established) report_opened(account, call);
  return 0;
}

bool decide_alone(Account& account, const Amounts& tickets, const char* reason) {
  Counters& counters = account.page().counters;
  if (deny_on_loss()) {
    for (const Resource resource : kResources) {
      if (account.counter(resource).covers(tickets[resource]) || (counters.observed_only & bit_of(resource)) != 0) {
        continue;
      }
      std::array<char, 320> line{};
      std::snprintf(line.data(), line.size(),
                    "refused %s: %.200s, and on_daemon_loss is \"deny\" (see: rdmactl doctor)", key_of(resource),
                    reason);
      tell_once(account, static_cast<std::uint32_t>(resource), line.data());
      return false;
    }
  }
  counters.overdrawn = 1;
  return true;
}

}  // namespace

bool obtain_credit(Account& account, const Call& call, const Amounts& amounts, const Amounts& tickets) {
  const KeepErrno keep;
  if (account.page().ended != 0) return true;  // the device is gone: let the kernel say so
  Request request = account.request(RequestType::ask);
  request.amounts = amounts;
  request.tickets = tickets;
  request.streak = refusal_streak;
  Reply reply;
  if (ask_as(account, call, request, reply) != 0) return decide_alone(account, tickets, "rdmacgd does not answer");

  switch (reply.verdict) {
    case Verdict::ok:
      return true;
    case Verdict::terminate:
      terminate_process(reply.line.data());
    case Verdict::refused:
      ++refusal_streak;
      tell_once(account, reply.resource, reply.line.data());
      return false;
    default:
      if (!decide_alone(account, tickets, reply.line.data())) return false;
      notice_not_metered(reply.line.data());
      return true;
  }
}

bool allow_without_account() {
  const bool deny = deny_on_loss();
  if (!deny) {
    notice_not_metered("no descriptor, memory or file size left for an account (see: ulimit -n -v -f)");
  } else if (!told_of_open.exchange(true)) {
    notice("refused hca_handle: no descriptor, memory or file size left for an account (see: ulimit -n -v -f)");
  }
  return !deny;
}

void report_opened(Account& account, const Call& call) {
  const KeepErrno keep;
  if (account.established) told_of_open = false;
  if (!account.enrolled) return;
  const auto send = [&](void* command) { return call.next(call.fd, RDMA_VERBS_IOCTL, command); };
  const int lifeline = account.established ? make_lifeline(call.header->driver_id, send) : -1;
  tell_daemon(account.request(RequestType::opened), lifeline);
  // Holding it would block the removal of the device for as long as the process lives.
  if (lifeline >= 0) close_fd(lifeline);
}

void report_failure(Account& account, const Amounts& amounts) {
  const int error = errno;
  if (error == ENOTTY || error == EPROTONOSUPPORT) return;  // libibverbs sends it again in another form
  Request request = account.request(RequestType::failed);
  request.amounts = amounts;
  request.error = error;
  // Wait for the answer: the daemon looks for the cause while the process is still as it was.
  if (Reply reply; account.enrolled && ask_daemon(request, reply) == 0 && reply.verdict == Verdict::ok) {
    tell_once(account, reply.resource, reply.line.data());
  }
  // The kernel's own controller refuses with EAGAIN, on which registration caches spin.
  errno = error == EAGAIN ? ENOMEM : error;
}

}  // namespace rdmacg::shim
