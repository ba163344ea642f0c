#include "daemon/store/state_log.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "daemon/io/log.h"

namespace rdmacg::store {
namespace {

constexpr std::size_t kSlackBytes = 256 << 10;
constexpr std::size_t kPieceBytes = 32 << 10;

std::size_t hash_of(std::string_view line) { return std::hash<std::string_view>()(line); }

}  // namespace

StateLog::StateLog(std::string path, StateScope scope) : path_(std::move(path)), scope_(std::move(scope)) {}

SavedState StateLog::read(const std::string& handed_over) {
  const std::string& path = file_exists(path_) ? path_ : handed_over;
  if (!file_exists(path)) return {};
  const Result<std::string> text = read_file(path, AT_FDCWD, std::size_t{1} << 30);
  unlink(handed_over.c_str());
  ParsedState parsed = text ? parse_state(*text, scope_) : ParsedState{{}, text.error()};
  if (!parsed.problem.empty()) note_loss(path, parsed.problem);
  return std::move(parsed.state);
}

void StateLog::note_loss(const std::string& path, std::string_view problem) const {
  const std::string text =
      from_bytes(fmt::format("{}: {}; limits made by set, peaks and refusal counts may be lost", path, problem));
  if (std::exchange(read_problem_, text) != text) daemon::log(LOG_ERR, text);
}

void StateLog::put(Line& current, std::string_view line) {
  const std::size_t hash = hash_of(line);
  if (current.size == line.size() && current.hash == hash) return;
  current = {static_cast<std::uint32_t>(stored_ + tail_.size()), static_cast<std::uint32_t>(line.size()), hash};
  tail_ += line;
}

void StateLog::drop_group(std::uint64_t id) {
  const auto first = group_lines_.lower_bound({id, Kind::group, 0});
  const auto end = group_lines_.lower_bound({id + 1, Kind::group, 0});
  if (first != end) tail_ += dropped_line(id);
  group_lines_.erase(first, end);
}

void StateLog::drop_account(std::uint64_t id) {
  if (account_lines_.erase(id) != 0) tail_ += ended_line(id);
}

void StateLog::drop_job(const std::string& id) {
  if (job_lines_.erase(id) != 0) tail_ += job_ended_line(id);
}

void StateLog::flush() {
  const std::string_view text = std::string_view(tail_).substr(flushed_);
  if (text.empty() || !bytes_until_rewrite_) return;
  if (text.size() > *bytes_until_rewrite_) return rewrite();
  *bytes_until_rewrite_ -= text.size();
  const bool is_written = write(file_.get(), text.data(), text.size()) == std::ssize(text);
  if (!write_problem_.empty()) {
    // After a rewrite has failed, the next is tried only when as much has been put as one costs.
    flushed_ = tail_.size();
  } else if (is_written) {
    stored_ += std::exchange(tail_, {}).size();
  } else {
    rewrite();
  }
}

template <typename Self>
auto StateLog::lines_in_order(Self& self) {
  std::vector<decltype(&self.job_lines_.begin()->second)> lines;
  lines.reserve(self.device_lines_.size() + self.group_lines_.size() + self.account_lines_.size());
  for (auto& [id, line] : self.device_lines_) lines.push_back(&line);
  for (auto& [key, line] : self.group_lines_) lines.push_back(&line);
  for (auto& [id, line] : self.account_lines_) lines.push_back(&line);
  for (auto& [id, line] : self.job_lines_) lines.push_back(&line);
  std::ranges::sort(lines, {}, &Line::offset);
  return lines;
}

void StateLog::each_line(const std::function<void(std::string_view)>& visit) const {
  std::string piece;  // of the file
  std::size_t piece_offset = 0;
  const auto text_of = [&](const Line& line) {
    if (line.offset >= stored_) return std::string_view(tail_).substr(line.offset - stored_, line.size);
    if (line.offset + line.size > piece_offset + piece.size()) {
      piece_offset = line.offset;
      piece.assign(std::max<std::size_t>(line.size, kPieceBytes), '\0');
      std::ignore = pread(file_.get(), piece.data(), piece.size(), line.offset);  // a failure shows in the hash
    }
    return std::string_view(piece).substr(line.offset - piece_offset, line.size);
  };
  visit(header_line(scope_));
  for (const Line* line : lines_in_order(*this)) {
    if (const std::string_view text = text_of(*line); hash_of(text) == line->hash) {
      visit(text);
    } else {
      note_loss(path_, "it was overwritten");
      visit(std::string(line->size, '\n'));
    }
  }
}

Result<Fd> StateLog::write_whole(const std::string& path) const {
  const std::string draft = path + ".new";
  unlink(draft.c_str());
  Fd file(open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600));
  if (!file) return system_failure("cannot write {}", path);
  bool is_whole = true;
  std::string piece;
  const auto write_piece = [&] {
    is_whole = is_whole && write(file.get(), piece.data(), piece.size()) == std::ssize(piece);
    piece.clear();
  };
  errno = ENOSPC;  // a short write sets none
  each_line([&](std::string_view line) {
    if (piece.append(line).size() >= kPieceBytes) write_piece();
  });
  write_piece();
  if (is_whole && rename(draft.c_str(), path.c_str()) == 0) return file;
  auto error = system_failure("cannot write {}", path);
  unlink(draft.c_str());
  return error;
}

void StateLog::rewrite() {
  Result<Fd> file = write_whole(path_);
  std::string kept;
  if (!file) each_line([&](std::string_view line) { kept += line; });
  std::size_t size = header_line(scope_).size();
  for (Line* line : lines_in_order(*this)) {
    line->offset = static_cast<std::uint32_t>(size);
    size += line->size;
  }
  tail_.swap(kept);
  flushed_ = tail_.size();
  stored_ = size - tail_.size();
  bytes_until_rewrite_ = kSlackBytes + 2 * size;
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
