#include "cli/client.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <thread>

#include "base/text.h"
#include "base/unix_socket.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kPage = 500;
constexpr std::string_view kMethodNotFound = "org.varlink.service.MethodNotFound";
constexpr std::string_view kInvalidParameter = "org.varlink.service.InvalidParameter";
constexpr std::string_view kBacklogIsFull = "rdmacgd does not answer";

timeval the_patience{30, 0};

Result<Fd> connect_to_daemon() {
  // Not blocking, since connecting to a stopped daemon can wait for ever.
  auto socket = connect_unix(fmt::format("{}/{}", runtime_dir(), kControlSocket), SOCK_STREAM | SOCK_NONBLOCK);
  if (socket) return socket;
  if (errno == EAGAIN) return failure("{} ({})", kBacklogIsFull, socket.error());
  return failure("rdmacgd is not running ({}); start it with \"systemctl start rdmacgd\", or run \"rdmacgd\" as root",
                 socket.error());
}

[[noreturn]] void throw_error(const Json& reply) {
  const std::string name = reply.at("error");
  const Json details = reply.value("parameters", Json::object());
  if (details.contains("message")) throw Declined(text_field(details, "message"), name);
  const bool is_unknown_to_it = name == kMethodNotFound || name == kInvalidParameter;
  throw Declined(
      fmt::format("{}: {}{}", name, to_text(details),
                  is_unknown_to_it ? "; if rdmacgd is older than rdmactl, run \"systemctl restart rdmacgd\"" : ""),
      name);
}

// Pages come one after another. An endless stream may be silent for any time.
enum class Replies { one, pages, endless };

Json parse_whole(std::string_view text) { return Json::parse(text); }

void converse(std::string_view method, const Json& parameters, Replies replies,
              const std::function<void(Json)>& on_reply,
              const std::function<Json(std::string_view)>& parse = parse_whole) {
  const auto socket = connect_to_daemon();
  if (!socket) throw NoDaemon(socket.error());
  fcntl(socket->get(), F_SETFL, 0);
  if (replies != Replies::endless)
    setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &the_patience, sizeof the_patience);
  const std::string request = to_text(
      {{"method", fmt::format("io.rdmacg.{}", method)}, {"parameters", parameters}, {"more", replies != Replies::one}});
  // If this fails, the reply says why.
  send(socket->get(), request.c_str(), request.size() + 1, MSG_NOSIGNAL);

  std::string message;
  std::vector<char> buffer(1 << 16);
  for (;;) {
    const ssize_t size = recv(socket->get(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size < 0 && errno == EAGAIN)
      throw NoDaemon(
          fmt::format("rdmacgd has not answered in {} s; see \"systemctl status rdmacgd\"", the_patience.tv_sec));
    if (size <= 0) throw NoDaemon("rdmacgd closed the connection; see \"journalctl -u rdmacgd\"");
    std::string_view unread(buffer.data(), static_cast<std::size_t>(size));
    for (std::size_t end = 0; (end = unread.find('\0')) != std::string_view::npos; unread.remove_prefix(end + 1)) {
      Json reply = parse(message.append(unread.substr(0, end)));
      message.clear();
      if (reply.contains("error")) throw_error(reply);
      on_reply(std::move(reply.at("parameters")));
      if (!reply.value("continues", false)) return;
    }
    message += unread;
  }
}

}  // namespace

Json call(std::string_view method, const Json& parameters) {
  Json result;
  converse(method, parameters, Replies::one, [&](Json reply) { result = std::move(reply); });
  return result;
}

Json call_insistently(std::string_view method, const Json& parameters) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(the_patience.tv_sec);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    const bool is_last_try = std::chrono::steady_clock::now() > end;
    try {
      return call(method, parameters);
    } catch (const NoDaemon& error) {
      if (is_last_try || !contains(error.what(), kBacklogIsFull)) throw;
    } catch (const Declined& error) {
      const bool is_turned_away = contains(error.what(), kTooManyConnections);
      if (error.name == kMethodNotFound || (is_turned_away && is_last_try)) throw NoDaemon(error.what());
      if (!is_turned_away) throw;
    }
  }
}

std::string call_for_text(std::string_view method, const Json& parameters) {
  std::string result;
  const auto keep = [&](std::string_view text) {
    result = text;
    return text.starts_with(R"({"error")") ? Json::parse(text) : Json{{"parameters", nullptr}};
  };
  converse(
      method, parameters, Replies::one, [](const Json& /*nothing*/) {}, keep);
  return result;
}

void set_patience(std::chrono::seconds patience) { the_patience.tv_sec = patience.count(); }

void stream(std::string_view method, const Json& parameters, const std::function<void(Json)>& on_reply) {
  converse(method, parameters, Replies::endless, on_reply);
}

std::vector<model::Event> newest_events(const Arguments& arguments, std::size_t count) {
  Json parameters = filter_parameters(arguments);
  std::vector<model::Event> events;
  do {
    const std::size_t wanted = std::min(kPage, count - events.size());
    parameters["limit"] = wanted;
    if (!events.empty()) parameters["before"] = events.back().id;
    const Json page = std::move(call("ListEvents", parameters).at("events"));
    events.insert(events.end(), page.rbegin(), page.rend());
    if (page.size() < wanted) break;
  } while (events.size() < count);
  std::reverse(events.begin(), events.end());
  return events;
}

// The daemon lists by id, which is the microsecond at which it wrote the record. That is never before the end, and
// can be long after it. So the search goes on until the ids are older than every end that it has kept.
std::vector<model::Finished> last_to_end(Json parameters, std::size_t count,
                                         const std::function<std::vector<model::Finished>(const Json&)>& read_page) {
  std::map<std::pair<WallTime, std::int64_t>, model::Finished> kept;
  for (bool has_more = count != 0; has_more;) {
    const std::size_t wanted = kept.size() < count ? std::min(kPage - 1, count - kept.size()) + 1 : kPage;
    parameters["limit"] = wanted;
    std::vector<model::Finished> page = read_page(parameters);
    const std::int64_t oldest = page.empty() ? 0 : page.front().id;
    for (model::Finished& record : page) {
      const std::pair place(record.ended, record.id);
      kept[place] = std::move(record);
    }
    while (kept.size() > count) kept.erase(kept.begin());
    parameters["before"] = oldest;
    has_more = page.size() == wanted &&
               (kept.size() < count || oldest > kept.begin()->second.ended.time_since_epoch().count());
  }
  std::vector<model::Finished> records;
  records.reserve(kept.size());
  for (auto& [key, record] : kept) records.push_back(std::move(record));
  return records;
}

std::vector<model::Finished> newest_history(const Arguments& arguments, std::size_t count) {
  Json parameters = filter_parameters(arguments);
  if (arguments.timeline) parameters["timeline"] = true;
  return last_to_end(parameters, count, [](const Json& page) {
    return call("ListHistory", page).at("history").get<std::vector<model::Finished>>();
  });
}

LiveNode each_live_group(const Arguments& arguments, const std::function<void(model::GroupReport)>& visit) {
  LiveNode node;
  const auto on_page = [&](const Json& page) {
    page.at("devices").get_to(node.devices);
    node.has_kernel_meter = text_field(page, "meter") == "kernel";
    node.is_disabled = page.value("disabled", false);
  };
  const auto parse = [&](std::string_view text) { return model::parse_status_reply(text, visit); };
  Json parameters = target_parameters(arguments);
  parameters["brief"] = true;
  if (arguments.timeline) parameters["timeline"] = true;
  try {
    converse("Status", parameters, Replies::pages, on_page, parse);
  } catch (const Declined& error) {
    // A daemon of release 0.1.0, which runs from an upgrade until its restart, has only the full report.
    if (error.name != kInvalidParameter) throw;
    converse("Status", target_parameters(arguments), Replies::one, on_page, parse);
  }
  return node;
}

LiveGroups live_groups(const Arguments& arguments) {
  LiveGroups live;
  live.node = each_live_group(arguments, [&](model::GroupReport group) { live.groups.push_back(std::move(group)); });
  return live;
}

Json target_parameters(const Arguments& arguments) {
  Json parameters = Json::object();
  if (arguments.cgroup) {
    // Take a name as the kernel has it or as our JSON does, with or without the usual mount.
    std::string path = from_bytes(to_bytes(*arguments.cgroup));
    constexpr std::string_view kMount = "/sys/fs/cgroup/";
    if (path.starts_with(kMount)) path.erase(0, kMount.size() - 1);
    parameters["cgroup"] = path.starts_with('/') || path.starts_with('@') ? path : "/" + path;
  }
  if (arguments.job) parameters["job"] = from_bytes(*arguments.job);
  if (arguments.pid) parameters["pid"] = *arguments.pid;
  return parameters;
}

Json filter_parameters(const Arguments& arguments) {
  Json parameters = target_parameters(arguments);
  if (arguments.user) parameters["uid"] = *arguments.user;
  if (arguments.device) parameters["device"] = from_bytes(*arguments.device);
  if (arguments.since) parameters["since"] = format_time(*arguments.since);
  return parameters;
}

Json take_target(Arguments& arguments) {
  if (!arguments.job) {
    if (arguments.words.empty() ||
        (contains(arguments.words.front(), "=") && !arguments.words.front().starts_with('/'))) {
      throw Failure("name a cgroup first, or give --job", kExitUsage);
    }
    arguments.cgroup = arguments.words.front();
    arguments.words.erase(arguments.words.begin());
  }
  return target_parameters(arguments);
}

bool has_runtime_flag(const char* name) { return access(fmt::format("{}/{}", runtime_dir(), name).c_str(), F_OK) == 0; }

std::string target_name(const Arguments& arguments) {
  if (arguments.pid) return fmt::format("process {}", *arguments.pid);
  return arguments.job ? "job " + *arguments.job : arguments.cgroup.value_or("");
}

bool has_kernel_meter() { return text_field(call("Status", {{"run", "none"}}), "meter") == "kernel"; }

std::string daemons_policy_path() { return to_bytes(text_field(call("Describe"), "policy")); }

std::string daemon_absence() {
  const auto socket = connect_to_daemon();
  return socket ? "" : socket.error();
}

}  // namespace rdmacg::cli
