// The methods that read the history. Their replies are decoded and written as text off the loop.
#pragma once

#include "daemon/control/call.h"
#include "daemon/store/history.h"

namespace rdmacg::daemon {

void list_history(store::History& history, Count lost_records, const Call& call);

// What the call asks for, within what its caller may see. Throws a CallError.
store::Query read_query(const Call& call);

// Answers ListEvents from the store. With `then_follow` the reply is the first of many, and that runs after it.
void list_stored_events(store::History& history, const Call& call, const store::Query& query,
                        const std::function<void()>& then_follow);

model::Event as_seen_by(const Peer& peer, model::Event event);

}  // namespace rdmacg::daemon
