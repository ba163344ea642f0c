#include "kubernetes/agent/server.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <microhttpd.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <mutex>

#include "base/fd.h"
#include "cli/common/child.h"
#include "cli/common/client.h"
#include "cli/common/paths.h"

namespace rdmacg::agent {
namespace {

// rdmactl makes them, so its memory is given back afterwards. Anyone can ask, so an answer is kept for a moment.
MHD_Response* metrics() {
  static std::mutex mutex;
  static Fd text;
  static std::chrono::steady_clock::time_point stale;
  const std::lock_guard lock(mutex);
  if (std::chrono::steady_clock::now() >= stale) {
    text = Fd(memfd_create("metrics", MFD_CLOEXEC));
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, text.get(), STDOUT_FILENO);
    const pid_t child = cli::start_child({cli::beside_rdmactl("rdmactl"), "metrics"}, {}, &files);
    posix_spawn_file_actions_destroy(&files);
    if (child > 0) waitpid(child, nullptr, 0);
    stale = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  }
  const off_t size = lseek(text.get(), 0, SEEK_END);
  return size <= 0 ? nullptr : MHD_create_response_from_fd(size, fcntl(text.get(), F_DUPFD_CLOEXEC, 0));
}

// The status, and a line.
std::pair<unsigned, std::string> plain_answer(std::string_view path) {
  try {
    if (path == "/readyz") cli::ping_daemon();
  } catch (const cli::Error&) {
    return {MHD_HTTP_SERVICE_UNAVAILABLE, "rdmacgd does not answer\n"};
  }
  if (path == "/readyz" || path == "/healthz") return {MHD_HTTP_OK, "ok\n"};
  if (path == "/metrics") return {MHD_HTTP_INTERNAL_SERVER_ERROR, "rdmactl metrics failed; see the agent's log\n"};
  return {MHD_HTTP_NOT_FOUND, "there are /metrics, /healthz and /readyz\n"};
}

MHD_Result answer(void* /*unused*/, MHD_Connection* connection, const char* path, const char* /*method*/,
                  const char* /*version*/, const char* /*upload*/, std::size_t* /*upload_size*/, void** /*state*/) {
  MHD_Response* response = std::string_view(path) == "/metrics" ? metrics() : nullptr;
  auto [status, text] = response != nullptr ? std::pair<unsigned, std::string>(MHD_HTTP_OK, "") : plain_answer(path);
  if (response == nullptr) response = MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY);
  MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
  const MHD_Result result = MHD_queue_response(connection, status, response);
  MHD_destroy_response(response);
  return result;
}

}  // namespace

void serve(const std::string& address, unsigned port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) != 0)
    throw cli::UsageError(fmt::format("\"{:.60}\" is no IP address", address));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  // A thread for each, so that a slow scrape fails no probe.
  const unsigned flags =
      MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | (found->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0);
  if (MHD_start_daemon(flags, 0, nullptr, nullptr, answer, nullptr, MHD_OPTION_SOCK_ADDR, found->ai_addr,
                       MHD_OPTION_CONNECTION_LIMIT, 64U, MHD_OPTION_PER_IP_CONNECTION_LIMIT, 8U,
                       MHD_OPTION_CONNECTION_TIMEOUT, 10U, MHD_OPTION_END) == nullptr) {
    throw cli::Error(fmt::format("cannot listen on port {} of {}: {}", port, address, std::strerror(errno)));
  }
}

}  // namespace rdmacg::agent
