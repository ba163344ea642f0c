#pragma once

#include <syslog.h>

#include <map>
#include <string>
#include <string_view>

namespace rdmacg::daemon {

// To the journal, with `fields`, and to stderr unless that is the journal too. Any text is safe to pass.
void log(int priority, std::string_view message, const std::map<std::string, std::string>& fields = {});

}  // namespace rdmacg::daemon
