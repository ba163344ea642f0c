// The slow path: everything that needs the daemon, and what the job is told about it.
#pragma once

#include "shim/account.h"
#include "shim/call.h"

namespace rdmacg::shim {

// Refusals of this process since a create or destroy last succeeded, for terminate_after.
inline constinit std::atomic<Count> refusal_streak{0};

// Asks for credit up to the tickets, which the caller has claimed. False is a refusal.
[[nodiscard]] bool obtain_credit(Account& account, const Call& call, const Amounts& amounts, const Amounts& tickets);

// Whether a context that cannot have an account may be used all the same.
[[nodiscard, gnu::cold, gnu::noinline]] bool allow_without_account();

// Tells the daemon how an open ended, with a lifeline if it succeeded.
void report_opened(Account& account, const Call& call);

// Has the daemon record a create that the kernel rejected, and settles the errno that the job sees.
void report_failure(Account& account, const Amounts& amounts);

}  // namespace rdmacg::shim
