#pragma once

#include "model/event.h"

namespace rdmacg::daemon {

// One line, with each of the event's plain fields under RDMACG_NAME.
void write_to_journal(const model::Event& event);

}  // namespace rdmacg::daemon
