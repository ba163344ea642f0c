// The format of an export: one JSON object to a line. docs/fleet.md describes it.
#pragma once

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

struct LineRead {
  enum class Kind { start, record, end, damaged, too_new };

  Kind kind;
  std::string damage;  // what is wrong with it
};

// Hands the line's record to the visitor, if that wants its kind.
LineRead read_line(std::string_view line, const Visitor& visitor);

}  // namespace rdmacg::cli
