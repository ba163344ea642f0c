// The folder through which jobs find the daemon: its lock, its sockets and its heartbeat.
#pragma once

#include "base/result.h"
#include "daemon/io/heartbeat.h"

namespace rdmacg::daemon {

// A link to the state folder, for `rdmacgd --disable`.
inline constexpr const char* kStateLink = "state-dir";
inline constexpr const char* kStateLog = "state.jsonl";

class RuntimeFolder {
 public:
  // Makes the folder and its files. Throws if it cannot, or if another daemon is using it.
  RuntimeFolder(std::string path, std::string state_dir);

  // The same again, after is_intact() has said no.
  Result<> make();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string state_log_path() const { return fmt::format("{}/{}", path_, kStateLog); }
  [[nodiscard]] Heartbeat& heartbeat() { return heartbeat_; }
  // They listen from the start, so a job that the first scan misses finds us. Each can be taken once.
  Fd take_shim_socket() { return std::move(shim_socket_); }
  Fd take_control_socket() { return std::move(control_socket_); }

  // Readable when something in it has been made or removed.
  [[nodiscard]] int fd() const { return inotify_.get(); }
  void clear_notices() const;
  [[nodiscard]] bool is_intact() const;

 private:
  std::string path_;
  std::string state_dir_;
  Fd inotify_;
  Fd lock_;
  Heartbeat heartbeat_;
  Fd shim_socket_;
  Fd control_socket_;
};

}  // namespace rdmacg::daemon
