// What travels over shim.sock (SOCK_SEQPACKET), and how a job finds it.
#pragma once

#include <cstdlib>

#include "protocol/account_page.h"

namespace rdmacg {

inline constexpr const char* kRuntimeDirVariable = "RDMACG_RUNTIME_DIR";
inline constexpr const char* kRunVariable = "RDMACG_RUN";
inline constexpr const char* kDefaultRuntimeDir = "/run/rdmacg";
// As the runtime folder, this means that the process wants no daemon and need not be told so.
inline constexpr const char* kNoRuntimeDir = "/dev/null";
inline constexpr const char* kShimSocket = "shim.sock";
inline constexpr const char* kControlSocket = "control.sock";
// Exists in the runtime folder while on_daemon_loss is "deny". Testing for it needs no descriptor.
inline constexpr const char* kDenyFlag = "deny-on-loss";
// Exists while the kernel meter runs. A shim then asks for credit only in a run, and the next file stands in for the
// last.
inline constexpr const char* kKernelMeterFlag = "kernel-meter";
inline constexpr const char* kDenyRunsFlag = "deny-runs-on-loss";
// Exists from `rdmactl disable` to `rdmactl enable`, here and in the state folder. Meanwhile, a flag that denies
// waits under its name with this ending.
inline constexpr const char* kDisabledFlag = "disabled";
inline constexpr const char* kDisabledEnding = ".disabled";
// The daemon sets this file's modification time to the present while it is working through requests, at least ten
// times a second. A shim that has no answer yet can thus tell a busy daemon from one that is stopped or wedged.
// Running jobs know it by this name.
inline constexpr const char* kHeartbeatFile = "pulse";

// Set-uid programs ignore the variable.
inline const char* runtime_dir() {
  const char* folder = secure_getenv(kRuntimeDirVariable);
  return folder == nullptr || *folder == '\0' ? kDefaultRuntimeDir : folder;
}

inline constexpr std::uint32_t kShimProtocol = 1;
inline constexpr std::size_t kMaxDeviceName = 64;

enum class RequestType : std::uint32_t {
  open = 1,  // makes the account, then is an ask
  opened,    // carries the context's close notifier, if there is one; has no reply
  ask,       // for credit up to `tickets`
  failed,    // the kernel rejected a create of `amounts` with `error`; followed by an Attempt
  gave_up,   // the last request timed out, so there may be accounts that the daemon has not seen
  headroom,  // of `resource`; followed by a device name, a NUL and the run chain
};

struct Request {
  std::uint32_t protocol = kShimProtocol;
  RequestType type{};
  std::uint64_t account = 0;
  std::uint64_t secret = 0;
  std::int32_t page_fd = -1;
  std::int32_t context_fd = -1;
  std::int32_t error = 0;
  std::uint32_t resource = 0;
  Count streak = 0;  // refusals of this process since its last success
  Amounts amounts;
  Amounts tickets;
};

inline constexpr std::size_t kMaxRequestBytes = sizeof(Request) + kMaxDeviceName + kMaxRunChain;

enum class Verdict : std::uint32_t {
  ok = 1,
  refused,
  terminate,
  unknown,   // no such account, or for `headroom` no such device
  rejected,  // the daemon cannot meter this client
};

// Why a create failed. Running shims of 0.3.0 take 2 for a refusal by the kernel meter.
inline constexpr Count kRefusedByRdmaMax = 1;

struct Reply {
  Verdict verdict = Verdict::ok;
  std::uint32_t resource = 0;
  // For `headroom`, the answer. For `failed`, kRefusedByRdmaMax or 0. For `open`, how many contexts
  // are open on the device: among very many, the shim stops tagging them.
  Count value = 0;
  std::array<char, 1008> line{};  // for the job's stderr, already safe to print
};

static_assert(sizeof(Request) == 304 && sizeof(Reply) == 1024);

}  // namespace rdmacg
