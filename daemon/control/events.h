// ListEvents: the stored events, and with "more" then new ones as they happen.
#pragma once

#include "daemon/control/call.h"
#include "daemon/events/recorder.h"

namespace rdmacg::daemon {

void list_events(Recorder& recorder, store::History& history, const Call& call);

}  // namespace rdmacg::daemon
