#include "daemon/runtime_folder.h"

#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "daemon/io/listener.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {
namespace {

constexpr const char* kLockFile = "lock";

}  // namespace

RuntimeFolder::RuntimeFolder(std::string path, std::string state_dir)
    : path_(std::move(path)), state_dir_(std::move(state_dir)), inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  if (const Result<> made = make(); !made) throw std::runtime_error(made.error());
}

Result<> RuntimeFolder::make() {
  const auto file = [&](const char* name) { return fmt::format("{}/{}", path_, name); };
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (error)
    return failure("cannot make {}: {}; run as root, or choose another with --runtime-dir", path_, error.message());
  lock_ = {};
  lock_ = Fd(open(file(kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock_) return system_failure("cannot write in {}", path_);
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) return failure("another rdmacgd is using {}", path_);
  std::filesystem::remove(file(kStateLink), error);
  std::filesystem::create_directory_symlink(state_dir_, file(kStateLink), error);
  if (inotify_add_watch(inotify_.get(), path_.c_str(), IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVE_SELF) < 0) {
    return system_failure("cannot watch {}", path_);
  }
  heartbeat_.open(file(kHeartbeatFile));
  heartbeat_.beat();
  return listen_on(file(kShimSocket), SOCK_SEQPACKET)
      .and_then([&](Fd socket) {
        shim_socket_ = std::move(socket);
        return listen_on(file(kControlSocket), SOCK_STREAM);
      })
      .map([&](Fd socket) { control_socket_ = std::move(socket); });
}

void RuntimeFolder::clear_notices() const {
  alignas(inotify_event) std::array<char, 4096> notices;
  while (read(inotify_.get(), notices.data(), notices.size()) > 0) {
  }
}

bool RuntimeFolder::is_intact() const {
  const auto exists = [&](const char* name) { return file_exists(fmt::format("{}/{}", path_, name)); };
  return std::ranges::all_of(std::array{kLockFile, kHeartbeatFile, kShimSocket, kControlSocket}, exists);
}

}  // namespace rdmacg::daemon
