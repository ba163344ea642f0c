// The slow path: everything that needs the daemon, and what the job is told about it.
#pragma once

#include "shim/context.h"
#include "shim/verbs_ioctl.h"

namespace rdmacg::shim {

// Refusals of this process since a create or destroy last succeeded, for terminate_after.
inline constinit std::atomic<Count> refusal_streak{0};

// Asks for credit up to the tickets, which the caller has claimed. False is a refusal.
[[nodiscard]] bool obtain_credit(Context& context, const VerbsIoctl& call, const Amounts& amounts,
                                 const Amounts& tickets);

// Whether a context that cannot have an account may be used all the same.
[[nodiscard, gnu::cold, gnu::noinline]] bool allow_without_account();

// Tells the daemon how an open ended, with a close notifier if it succeeded.
void report_opened(Context& context, const VerbsIoctl& call);

// Has the daemon record a create that the kernel rejected, and settles the errno that the job sees.
void report_failure(Context& context, const VerbsIoctl& call, const Amounts& amounts);

}  // namespace rdmacg::shim
