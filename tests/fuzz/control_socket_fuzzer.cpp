// Any bytes on control.sock, from a client that may change limits. A newline ends a call as a NUL
// does, so that the seeds can be text.
#include <sys/socket.h>

#include <algorithm>

#include "base/text.h"
#include "sandbox.h"

namespace rdmacg::fuzz {
namespace {

using namespace std::chrono_literals;

// A stream of events never ends, so stop too when the daemon has fallen silent for so many turns.
std::string read_replies(const Fd& client, int most_silences) {
  std::string replies;
  std::array<char, 65536> buffer;
  for (int silences = 0; silences < most_silences;) {
    Sandbox::run_until_idle(silences == 0 ? 0ms : 1ms);
    const ssize_t size = recv(client.get(), buffer.data(), buffer.size(), 0);
    if (size == 0) break;
    silences = size < 0 ? silences + 1 : 0;
    if (size > 0) replies.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return replies;
}

std::string talk(const Sandbox& sandbox, std::string calls, int most_silences) {
  std::ranges::replace(calls, '\n', '\0');
  const Fd client = sandbox.connect(kControlSocket, SOCK_STREAM);
  send(client.get(), calls.data(), calls.size(), MSG_NOSIGNAL);
  shutdown(client.get(), SHUT_WR);
  return read_replies(client, most_silences);
}

void run(std::string_view calls) {
  const Sandbox& sandbox = Sandbox::get();
  const std::string replies = talk(sandbox, std::string(calls), 5);
  for (const std::string_view text : split(replies, std::string_view("\0", 1))) {
    const Json reply = Json::parse(text, nullptr, false);
    require(reply.is_object() && reply.contains("parameters"), text);
    // A wrong type is the caller's mistake, and must not surface as the JSON library's complaint.
    require(reply.value("error", "") != "io.rdmacg.Failed" || !contains(text, "[json.exception"), text);
  }
  const std::string next = talk(sandbox, "{\"method\":\"org.varlink.service.GetInfo\"}\n", 5000);
  require(contains(next, "rdmacgd"), "the next client is served, and got: " + next);
}

}  // namespace
}  // namespace rdmacg::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rdmacg::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
