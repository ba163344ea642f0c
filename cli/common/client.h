// Calls the daemon over control.sock.
#pragma once

#include <chrono>
#include <functional>

#include "base/json.h"
#include "cli/common/error.h"
#include "model/record_reader.h"

namespace rdmacg::cli {

struct NoDaemon : Error {
  using Error::Error;
};

// It runs, and has no room for another connection now.
struct DaemonBusy : NoDaemon {
  using NoDaemon::NoDaemon;
};

// The daemon answered with an error.
struct DaemonError : Error {
  enum class Kind { not_found, permission_denied, other };

  DaemonError(const std::string& message, Kind error_kind) : Error(message), kind(error_kind) {}
  Kind kind;
};

// A `method` without a dot is one of io.rdmacg's.
Json call(std::string_view method, const Json& parameters = Json::object());
// Tries again while the daemon is busy, until the time-out.
Json call_retrying(std::string_view method, const Json& parameters = Json::object());

// Pages come one after another. An endless stream may be silent for any time.
enum class Replies { one, pages, endless };

// Builds no tree of a reply, which is valid only until `on_reply` returns.
void call(std::string_view method, const Json& parameters, Replies replies,
          const std::function<void(const model::JsonView&)>& on_reply);

// How long each call from now on waits for the daemon.
void set_timeout(std::chrono::seconds timeout);

// Why the daemon cannot be reached, or empty. Does not wait for it.
std::string daemon_absence();

// Throws unless the daemon answers. It costs the node nothing.
void ping_daemon();

// It needs no daemon.
bool has_runtime_flag(const char* name);

}  // namespace rdmacg::cli
