#include "tests/support/product.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <filesystem>
#include <future>

#include "base/files.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "protocol/shim_message.h"

namespace rdmacg::test {
namespace {

Result<Json> try_call(const std::string& runtime_dir, const std::string& method, Json parameters) {
  const Result<Fd> socket = connect_unix(fmt::format("{}/{}", runtime_dir, kControlSocket), SOCK_STREAM);
  if (!socket) return tl::make_unexpected(socket.error());
  const timeval patience{.tv_sec = 120};
  setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);

  const std::string name = contains(method, ".") ? method : "io.rdmacg." + method;
  const std::string request = to_text({{"method", name}, {"parameters", std::move(parameters)}}) + '\0';
  if (send(socket->get(), request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) {
    return system_failure("cannot call {}", name);
  }
  std::string reply;
  std::array<char, 65536> buffer;
  while (!reply.ends_with('\0')) {
    const ssize_t length = recv(socket->get(), buffer.data(), buffer.size(), 0);
    if (length < 0 && errno == EINTR) continue;
    if (length <= 0) return failure("no reply to {}", name);
    reply.append(buffer.data(), length);
  }
  return Json::parse(reply.c_str());
}

}  // namespace

std::string product_path(std::string_view relative) {
  const char* prefix = std::getenv("RDMACG_PREFIX");
  return fmt::format("{}/{}", prefix != nullptr ? prefix : BUILD_DIR, relative);
}

Json call(const std::string& runtime_dir, const std::string& method, Json parameters) {
  Result<Json> reply = try_call(runtime_dir, method, std::move(parameters));
  if (!reply) throw std::runtime_error(reply.error());
  return std::move(*reply);
}

// The C library's seteuid changes every thread, and the system call only this one.
Json call_as(uid_t uid, const std::string& runtime_dir, const std::string& method) {
  return std::async(std::launch::async,
                    [&] {
                      if (syscall(SYS_setresuid, -1, uid, -1) != 0) throw std::runtime_error("cannot change the user");
                      return call(runtime_dir, method);
                    })
      .get();
}

Daemon::Daemon(std::string_view policy, Environment extra_env) : extra_env_(std::move(extra_env)) {
  write_policy(policy);
  std::filesystem::create_directory(runtime_dir());
  std::filesystem::create_directory(state_dir());
}

void Daemon::choose_meter() const {
  const std::string drop_in = folder_.path("policy.d/00-shim.json");
  if (contains(read_value(policy_path()), R"("meter")")) {
    std::error_code absent;
    std::filesystem::remove(drop_in, absent);
  } else {
    write_file(drop_in, R"({"meter": "shim"})");
  }
}

void Daemon::start(const std::string& program) {
  choose_meter();
  process_.emplace(
      Spawn{.argv = {program, "--policy", policy_path(), "--runtime-dir", runtime_dir(), "--state-dir", state_dir()},
            .env = extra_env_,
            // A test that is killed, by a time limit say, must leave no daemon behind.
            .before_exec = [] { prctl(PR_SET_PDEATHSIG, SIGKILL); }});
  const bool settled = eventually([&] { return !running() || try_call(runtime_dir(), "Describe", Json::object()); });
  if (!settled || !running()) throw std::runtime_error("rdmacgd did not start: " + log());
}

int Daemon::stop(int signal) {
  if (!process_) throw std::runtime_error("rdmacgd was never started");
  process_->signal(signal);
  process_->signal(SIGCONT);
  return process_->wait();
}

const Subprocess& Daemon::process() const {
  if (!process_) throw std::runtime_error("rdmacgd was never started");
  return *process_;
}

Environment Daemon::env() const { return {{kRuntimeDirVariable, runtime_dir()}}; }

Environment Daemon::shim_env() const {
  Environment variables = env();
  variables["LD_PRELOAD"] = product_path("lib/librdmacg-shim.so");
  return variables;
}

Outcome Daemon::ctl(std::vector<std::string> args, std::optional<uid_t> uid) const {
  args.insert(args.begin(), product_path("bin/rdmactl"));
  Environment variables = env();
  variables.insert(extra_env_.begin(), extra_env_.end());
  return run({.argv = std::move(args), .env = std::move(variables), .uid = uid});
}

Json Daemon::json(std::vector<std::string> args, std::optional<uid_t> uid) const {
  args.emplace_back("--json");
  const Outcome outcome = ctl(args, uid);
  Json parsed = Json::parse(outcome.out, nullptr, false);
  if (parsed.is_discarded()) {
    throw std::runtime_error(
        fmt::format("rdmactl {} printed no JSON: {}{}", join(args, " "), outcome.out, outcome.err));
  }
  return parsed;
}

Json Daemon::usage(const std::string& cgroup, const std::string& device, const std::string& resource) const {
  Json reply = call(runtime_dir(), "Status");
  if (reply.contains("error")) throw std::runtime_error("Status failed: " + to_text(reply));
  for (Json& entry : reply["parameters"]["cgroups"]) {
    if (entry["path"] == cgroup) return entry["devices"][device][resource];
  }
  return nullptr;
}

}  // namespace rdmacg::test
