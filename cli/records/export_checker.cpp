#include "cli/records/export_checker.h"

#include <fmt/format.h>

namespace rdmacg::cli {
namespace {

// Without what editors put around a file's text: a byte-order mark, and the Ctrl-Z of Windows' copy. Once files are
// joined, either can stand at any line.
std::string_view bare(std::string_view text) {
  constexpr std::array<std::string_view, 2> kMarks{"\xef\xbb\xbf", "\x1a"};
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    text = trimmed(text);
    for (const std::string_view mark : kMarks) {
      if (text.starts_with(mark)) text.remove_prefix(mark.size());
      if (text.ends_with(mark)) text.remove_suffix(mark.size());
    }
  }
  return text;
}

}  // namespace

void ExportChecker::read(std::string_view line, Merger& merger, std::string_view host) {
  ++lines_;
  if (!refusal_.empty()) return;
  if (lines_ == 1 && (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff")))
    refusal_ = "it is UTF-16; save it as UTF-8";
  if (lines_ == 1 && line.starts_with("\x1f\x8b")) refusal_ = "it is compressed; pipe it through zcat to --from -";
  line = bare(line);
  // The second is what head and tail put above each of several files.
  const bool is_remark = line.starts_with('#') || (line.starts_with("==> ") && line.ends_with(" <=="));
  if (line.empty() || is_remark || !refusal_.empty()) return;
  // As clush and pdsh put a node's name before a line, and grep a file's.
  if (const std::size_t start = line.find('{'); start != 0 && start != std::string_view::npos) {
    if (bare(line.substr(0, start)).ends_with(':')) line.remove_prefix(start);
  }
  if (const LineRead whole = merger.read(line, host); whole.kind != LineRead::Kind::damaged) return count(whole);
  // A file whose last line has no end runs into the first line of the next.
  while (!line.empty()) {
    const std::string_view record = line.substr(0, line.find(kNodeLineStart, 1));
    count(merger.read(bare(record), host));
    line.remove_prefix(record.size());
  }
}

void ExportChecker::count(const LineRead& line) {
  using enum LineRead::Kind;
  const LineRead::Kind kind = line.kind;
  if (kind == too_new) refusal_ = "it is from a later rdmacg";
  if (kind == damaged && damaged_++ == 0) {
    first_damaged_ = lines_;
    first_damage_ = line.damage;
  }
  open_exports_ += kind == start ? 1 : kind == end ? -1 : 0;
  is_at_end_ = kind == end;
  whole_records_ += kind == damaged ? 0 : 1;
}

std::string ExportChecker::problem() const {
  if (!refusal_.empty()) return refusal_;
  if (whole_records_ == 0)
    return damaged_ == 0
               ? "it is empty"
               : fmt::format("it is no export, or is cut short in line {} ({})", first_damaged_, first_damage_);
  if (damaged_ > (is_at_end_ ? 0 : 1) || (damaged_ != 0 && first_damaged_ != lines_)) {
    return fmt::format("line {} is damaged ({}){}", first_damaged_, first_damage_,
                       damaged_ == 1 ? "" : fmt::format(", as are {} more", damaged_ - 1));
  }
  if (!is_at_end_) return fmt::format("it is cut short at line {}", lines_);
  return open_exports_ > 0 ? "an export in it is cut short" : "";
}

}  // namespace rdmacg::cli
