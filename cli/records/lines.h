// The format of an export: one JSON object to a line. docs/fleet.md describes it.
#pragma once

#include <memory>

#include "cli/records/records.h"

namespace rdmacg::cli {

inline constexpr int kExportVersion = 1;
inline constexpr std::string_view kNodeLineStart = R"({"type":"node",)";
inline constexpr std::string_view kEndLineStart = R"({"type":"end")";

// Each has its line's end.
std::string line_of(const NodeState& node);
std::string line_of(const model::Finished& record, bool is_running);
std::string line_of(const model::Event& event);
std::string end_line(const std::string& host, const Cursor& cursor);

class LineReader {
 public:
  enum class Kind { start, record, end, damaged, too_new };

  LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  // Hands the line's record to the visitor, if that wants its kind.
  Kind read(std::string_view line, const Visitor& visitor);
  // What was wrong with the last line that was damaged.
  [[nodiscard]] const std::string& damage() const { return damage_; }

 private:
  struct Parser;

  Kind damaged(std::string why);

  std::string damage_;
  std::unique_ptr<Parser> parser_;
};

// A whole reply to ListHistory.
std::vector<model::Finished> parse_history_reply(const std::string& text);

}  // namespace rdmacg::cli
