// Calls the daemon over control.sock.
#pragma once

#include <functional>

#include "base/json.h"
#include "base/result.h"
#include "cli/commands.h"
#include "model/event.h"
#include "model/group_report.h"

namespace rdmacg::cli {

struct NoDaemon : Failure {
  using Failure::Failure;
};

// The daemon answered with an error, such as io.rdmacg.NotFound.
struct Declined : Failure {
  Declined(const std::string& message, std::string error) : Failure(message), name(std::move(error)) {}
  std::string name;
};

// `method` is one of io.rdmacg's, without that prefix.
Json call(std::string_view method, const Json& parameters = Json::object());
// Tries again, for as long as its patience, while the daemon has no room for the connection. One that is too old to
// know the method counts as none.
Json call_insistently(std::string_view method, const Json& parameters = Json::object());
// The whole reply, unparsed.
std::string call_for_text(std::string_view method, const Json& parameters);

// How long each call from now on waits for the daemon.
void set_patience(std::chrono::seconds patience);

// For as long as the daemon goes on replying.
void stream(std::string_view method, const Json& parameters, const std::function<void(Json)>& on_reply);

// The newest `count` records of the arguments' target, oldest first.
std::vector<model::Event> newest_events(const Arguments& arguments, std::size_t count);
std::vector<model::Finished> newest_history(const Arguments& arguments, std::size_t count);
// The same by ListHistory's parameters. `read_page` makes that call.
std::vector<model::Finished> last_to_end(Json parameters, std::size_t count,
                                         const std::function<std::vector<model::Finished>(const Json&)>& read_page);

struct LiveNode {
  std::vector<model::DeviceReport> devices;
  bool has_kernel_meter = false;
  bool is_disabled = false;
};

// Visits the live groups of the arguments' target as they arrive, parents first.
// A resource whose figures are blank may be left out.
LiveNode each_live_group(const Arguments& arguments, const std::function<void(model::GroupReport)>& visit);

// The same, all at once.
struct LiveGroups {
  std::vector<model::GroupReport> groups;
  LiveNode node;
};
LiveGroups live_groups(const Arguments& arguments);

// "cgroup" or "job", and "pid", as far as they were given.
Json target_parameters(const Arguments& arguments);

// Those, and "uid", "device" and "since".
Json filter_parameters(const Arguments& arguments);

// Takes the cgroup from the front of `words`, unless --job stands for it. Returns target_parameters().
Json take_target(Arguments& arguments);

// "job 17", "/job1" or "process 4711"; empty if none was given.
std::string target_name(const Arguments& arguments);

bool has_kernel_meter();
std::string daemons_policy_path();

// It needs no daemon.
bool has_runtime_flag(const char* name);

// Why the daemon cannot be reached, or empty. Does not wait for it.
std::string daemon_absence();

}  // namespace rdmacg::cli
