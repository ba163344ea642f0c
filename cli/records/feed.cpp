#include "cli/records/feed.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/common/output.h"
#include "cli/records/daemon_source.h"
#include "cli/records/lines.h"

namespace rdmacg::cli {
namespace {

constexpr int kOpenFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

struct LastEnd {
  off_t size = 0;  // of the file up to there
  std::optional<Cursor> cursor;
};

// Reads backwards, in pieces that overlap by more than such a line.
LastEnd find_last_end(int fd) {
  constexpr off_t kPiece = 1 << 16;
  constexpr off_t kOverlap = 1 << 10;
  const std::string mark = fmt::format("\n{}", kEndLineStart);
  for (off_t end = lseek(fd, 0, SEEK_END); end > 0; end -= kPiece - kOverlap) {
    const off_t start = std::max<off_t>(end - kPiece, 0);
    std::string piece(static_cast<std::size_t>(end - start), '\0');
    if (pread(fd, piece.data(), piece.size(), start) != std::ssize(piece))
      throw Error(system_failure("cannot read the feed").value());
    piece.erase(piece.rfind('\n') + 1);
    const std::size_t at = piece.rfind(mark);
    if (at == std::string::npos) continue;
    const std::size_t stop = piece.find('\n', at + 1);
    const Json line = Json::parse(piece.substr(at, stop - at), nullptr, false);
    const bool has_cursor = line.is_object() && line.value("cursor", Json()).is_string();
    return {start + static_cast<off_t>(stop) + 1,
            has_cursor ? Cursor::parse(text_field(line, "cursor")) : std::nullopt};
  }
  return {};
}

// One export, at the end of a file. What an earlier one left unfinished is cut off first.
class Appender {
 public:
  // The file's folder may be a user's, so nothing but a plain file of theirs is written.
  Appender(int folder, const std::string& name, uid_t owner, std::string first_line)
      : name_(name), unwritten_(std::move(first_line)) {
    fd_ = Fd(openat(folder, name.c_str(), O_RDWR | O_CREAT | O_EXCL | kOpenFlags, 0600));
    if (fd_ && owner != geteuid() && fchown(fd_.get(), owner, -1) != 0) fail();
    if (!fd_) fd_ = Fd(openat(folder, name.c_str(), O_RDWR | kOpenFlags));
    struct stat file {};
    if (!fd_ || fstat(fd_.get(), &file) != 0) fail();
    if (!S_ISREG(file.st_mode) || file.st_nlink != 1 || (owner != geteuid() && file.st_uid != owner))
      throw Error(name + " is not a file of the feed");
    if (flock(fd_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && owner == geteuid())
      throw Error("another export is writing " + name);
    // A user could make theirs too long to search.
    last_end_ = owner != geteuid() && file.st_size > off_t{1} << 32 ? LastEnd{file.st_size} : find_last_end(fd_.get());
    if (last_end_.size != file.st_size && ftruncate(fd_.get(), last_end_.size) != 0) fail();
    if (lseek(fd_.get(), last_end_.size, SEEK_SET) < 0) fail();
  }

  [[nodiscard]] const LastEnd& last_end() const { return last_end_; }

  void add(std::string_view line) {
    unwritten_ += line;
    if (unwritten_.size() >= 1 << 16) flush();
  }

  void finish(std::string_view last_line) {
    unwritten_ += last_line;
    flush();
    if (fsync(fd_.get()) != 0) fail();
  }

 private:
  [[noreturn]] void fail() const { throw Error(system_failure("cannot write {}", name_).value()); }

  void flush() {
    errno = ENOSPC;
    if (write(fd_.get(), unwritten_.data(), unwritten_.size()) != std::ssize(unwritten_)) fail();
    unwritten_.clear();
  }

  std::string name_;
  Fd fd_;
  LastEnd last_end_;
  std::string unwritten_;
};

// Nodes may share a name, so a file's name has the origin too. While a node has none, its boot stands in.
std::string file_name(const NodeState& node, std::string_view part) {
  const std::string mark = node.origin.empty() ? read_value("/proc/sys/kernel/random/boot_id") : node.origin;
  return fmt::format("{}.{}.{}.jsonl", node.host, part, mark);
}

class Feed {
 public:
  Feed(std::string folder, const NodeState& node)
      : folder_(std::move(folder)),
        name_(file_name(node, format_time(node.time).substr(0, 7))),
        first_line_(line_of(node)) {}

  void add(const model::Finished& record) {
    const std::string line = line_of(record, false);
    add(line, record.group.uid, line);
  }

  void add(model::Event event) {
    const std::string line = line_of(event);
    model::hide_others(event.uid, event);
    add(line, event.uid, line_of(event));
  }

  // The node's file has the cursor, so it comes last. Returns whether every user's was written.
  bool finish(const std::string& last_line) {
    for (auto& [uid, file] : of_users_) for_user(uid, [&](Appender& each) { each.finish(last_line); });
    if (of_node_) of_node_->finish(last_line);
    return std::ranges::all_of(of_users_, [](const auto& entry) { return entry.second.has_value(); });
  }

 private:
  void add(const std::string& line, std::optional<uid_t> uid, const std::string& users_line) {
    if (!of_node_) of_node_.emplace(AT_FDCWD, fmt::format("{}/{}", folder_, name_), geteuid(), first_line_);
    of_node_->add(line);
    if (geteuid() == 0 && uid.value_or(0) != 0) for_user(*uid, [&](Appender& file) { file.add(users_line); });
  }

  // One user's full quota must not stop the feed.
  void for_user(uid_t uid, const std::function<void(Appender&)>& work) {
    const auto [entry, is_new] = of_users_.try_emplace(uid);
    const std::string path = user_folder(folder_, uid);
    try {
      if (is_new) {
        if (mkdir(users_folder(folder_).c_str(), 0711) == 0) chmod(users_folder(folder_).c_str(), 0711);
        const bool is_made = mkdir(path.c_str(), 0700) == 0;
        const Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | kOpenFlags));
        if (!folder || (is_made && fchown(folder.get(), uid, -1) != 0))
          throw Error(system_failure("cannot make it theirs").value());
        entry->second.emplace(folder.get(), name_, uid, first_line_);
      }
      if (entry->second) work(*entry->second);
    } catch (const Error& error) {
      entry->second.reset();
      complain(fmt::format("{} lacks these records: {}", path, error.what()));
    }
  }

  std::string folder_;
  std::string name_;
  std::string first_line_;
  std::optional<Appender> of_node_;
  std::map<uid_t, std::optional<Appender>> of_users_;
};

// From the node's latest file that has one. What follows it is cut off, also in last month's file, and is written
// again. A node that finds none, as after a change of name, writes all that it has: a record read twice counts once.
Cursor cursor_in(const std::string& folder, const NodeState& node) {
  const std::string pattern = file_name(node, "*-*");
  const std::size_t length = file_name(node, "2026-01").size();
  std::vector<std::string> names = list_folder(folder);
  std::ranges::sort(names, std::greater());
  for (const std::string& name : names) {
    if (name.size() != length || !glob_matches(pattern, name)) continue;
    const std::string path = fmt::format("{}/{}", folder, name);
    const LastEnd end = Appender(AT_FDCWD, path, geteuid(), "").last_end();
    if (end.cursor) return *end.cursor;
    if (end.size == 0) unlink(path.c_str());
  }
  return {};
}

}  // namespace

int append_to_feed(const std::string& folder, const std::optional<std::string>& node_name) {
  // If a shared folder is not mounted, making it would hide that.
  if (access((folder + "/.").c_str(), W_OK) != 0) throw Error(system_failure("cannot write in {}", folder).value());
  raise_descriptor_limit();
  NodeState node = read_exporting_node({.with_devices = true}, node_name);
  if (node.host.empty() || node.host.starts_with('.') || contains(node.host + node.origin, "/"))
    throw Error(fmt::format("no file can be named after \"{}\"", node.host));
  value_or_throw(replace_file(fmt::format("{}/{}", folder, file_name(node, "devices")),
                              line_of(node) + end_line(node.host, {}), 0600));

  node.has_devices = false;
  Feed feed(folder, node);
  const auto add_finished = [&](model::Finished& record) {
    record.host = node_name.value_or(record.host);
    feed.add(record);
  };
  const Cursor cursor =
      read_daemon({.after = cursor_in(folder, node)}, node,
                  {.finished = add_finished, .event = [&](model::Event& event) { feed.add(std::move(event)); }});
  return feed.finish(end_line(node.host, cursor)) ? 0 : kExitProblem;
}

}  // namespace rdmacg::cli
