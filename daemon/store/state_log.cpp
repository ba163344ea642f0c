#include "daemon/store/state_log.h"

#include "base/files.h"
#include "base/text.h"
#include "daemon/io/log.h"

namespace rdmacg::store {
namespace {

constexpr std::size_t kSlackBytes = 256 << 10;
constexpr std::size_t kPieceBytes = 32 << 10;

}  // namespace

StateLog::StateLog(std::string path, StateScope scope) : path_(std::move(path)), scope_(std::move(scope)) {}

SavedState StateLog::read(const std::string& handed_over) {
  const std::string& path = access(path_.c_str(), F_OK) == 0 ? path_ : handed_over;
  if (access(path.c_str(), F_OK) != 0) return {};
  const Result<std::string> text = read_file(path, AT_FDCWD, std::size_t{1} << 30);
  unlink(handed_over.c_str());
  ParsedState parsed = text ? parse_state(*text, scope_) : ParsedState{{}, text.error()};
  if (!parsed.problem.empty()) {
    read_problem_ = from_bytes(
        fmt::format("{}: {}; limits made by set, peaks and refusal counts may be lost", path, parsed.problem));
    daemon::log(LOG_ERR, read_problem_);
  }
  return std::move(parsed.state);
}

void StateLog::put(std::string& current, std::string line) {
  if (current == line) return;
  if (bytes_until_rewrite_) unwritten_ += line;
  current = std::move(line);
  current.shrink_to_fit();
}

void StateLog::drop_group(std::uint64_t id) {
  const auto first = group_lines_.lower_bound({id, Kind::group, 0});
  const auto end = group_lines_.lower_bound({id + 1, Kind::group, 0});
  if (first != end) unwritten_ += dropped_line(id);
  group_lines_.erase(first, end);
}

void StateLog::drop_account(std::uint64_t id) {
  if (account_lines_.erase(id) != 0) unwritten_ += ended_line(id);
}

void StateLog::flush() {
  if (unwritten_.empty() || !bytes_until_rewrite_) return;
  const std::string text = std::exchange(unwritten_, {});
  if (text.size() > *bytes_until_rewrite_) return rewrite();
  *bytes_until_rewrite_ -= text.size();
  // After a rewrite has failed, the next is tried only when as much has been put as one costs.
  if (write(file_.get(), text.data(), text.size()) != std::ssize(text) && write_problem_.empty()) rewrite();
}

void StateLog::each_line(const std::function<void(const std::string&)>& visit) const {
  visit(header_line(scope_) + unsafe_backstop_line_);
  for (const auto& [id, line] : device_lines_) visit(line);
  for (const auto& [key, line] : group_lines_) visit(line);
  for (const auto& [id, line] : account_lines_) visit(line);
}

Result<Fd> StateLog::write_whole(const std::string& path) const {
  const std::string draft = path + ".new";
  unlink(draft.c_str());
  Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600));
  if (!file) return system_failure("cannot write {}", path);
  bool is_whole = true;
  std::string piece;
  const auto write_piece = [&] {
    is_whole = is_whole && write(file.get(), piece.data(), piece.size()) == std::ssize(piece);
    piece.clear();
  };
  errno = ENOSPC;  // a short write sets none
  each_line([&](const std::string& line) {
    if (piece.append(line).size() >= kPieceBytes) write_piece();
  });
  write_piece();
  if (is_whole && rename(draft.c_str(), path.c_str()) == 0) return file;
  auto error = system_failure("cannot write {}", path);
  unlink(draft.c_str());
  return error;
}

void StateLog::rewrite() {
  unwritten_.clear();
  bytes_until_rewrite_ = kSlackBytes;
  each_line([&](const std::string& line) { *bytes_until_rewrite_ += 2 * line.size(); });
  Result<Fd> file = write_whole(path_);
  if (file) {
    file_ = std::move(*file);
    write_problem_.clear();
  } else if (write_problem_.empty()) {
    write_problem_ = from_bytes(file.error()) + "; a restart would lose limits made by set, and peaks";
    daemon::log(LOG_ERR, write_problem_);
  }
}

void StateLog::hand_over(const std::string& path) const {
  if (const auto file = write_whole(path); !file) daemon::log(LOG_ERR, file.error());
}

std::vector<model::Trouble> StateLog::troubles() const {
  std::vector<model::Trouble> troubles;
  if (!read_problem_.empty()) {
    troubles.push_back({"storage", read_problem_, "set those limits again; restart rdmacgd to clear this warning"});
  }
  if (!write_problem_.empty()) troubles.push_back({"storage", write_problem_, "free some space there"});
  return troubles;
}

}  // namespace rdmacg::store
