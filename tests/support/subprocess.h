// Child processes and scratch folders, for tests and benchmarks. Failures throw std::runtime_error.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace rdmacg::test {

using Environment = std::map<std::string, std::string>;

// The child joins the cgroup, runs before_exec, then takes uid as its user and group. PATH is searched.
struct Spawn {
  std::vector<std::string> argv;
  Environment env;  // Added to our own.
  std::string cgroup_dir;
  std::optional<uid_t> uid;
  std::function<void()> before_exec;
};

// Leads its own process group, which is killed with this object.
class Subprocess {
 public:
  explicit Subprocess(const Spawn& spawn);
  Subprocess(Subprocess&& other) noexcept { swap(other); }
  Subprocess& operator=(Subprocess&& other) noexcept {
    Subprocess old(std::move(other));
    swap(old);
    return *this;
  }
  ~Subprocess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running() const { return !exit_status(); }
  void signal(int number) const;

  void write_line(std::string_view text);
  // Without the line's end. Throws at the end of the output, or after two minutes.
  std::string read_line();

  // Closes stdin and drains stdout. Returns the exit status, or 128 plus the signal; throws after five minutes.
  int wait();
  // What wait drained.
  [[nodiscard]] std::string out() const { return unread_; }
  [[nodiscard]] std::string err() const;

 private:
  void swap(Subprocess& other) noexcept;
  bool read_more(std::chrono::milliseconds patience);
  [[nodiscard]] std::optional<int> exit_status() const;
  [[noreturn]] void fail(std::string_view what) const;

  pid_t pid_ = -1;
  std::string name_;
  Fd stdin_;
  Fd stdout_;
  Fd stderr_;
  Fd exited_;
  std::string unread_;
};

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

Outcome run(const Spawn& spawn);
Outcome shell(const std::string& script);

// Polls; false after a minute.
bool eventually(const std::function<bool()>& condition);

// Readable by everyone, so that children of another user can reach what is in it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path(const std::string& name) const { return path_ + "/" + name; }
  // Makes the folders on the way.
  void write(const std::string& name, std::string_view text) const;

 private:
  std::string path_ = "/tmp/rdmacg-test-XXXXXX";
};

// Makes the folders above it.
void write_file(const std::string& path, std::string_view text);

}  // namespace rdmacg::test
