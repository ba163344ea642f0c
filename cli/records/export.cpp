#include "base/text.h"
#include "cli/records/feed.h"
#include "cli/records/lines.h"

namespace rdmacg::cli {

int export_records(const Arguments& arguments) {
  if (arguments.file) return append_to_feed(*arguments.file, arguments.node_name);
  const auto is_wanted = [&](const std::string& kind) {
    return arguments.only.empty() ? kind != "running" : std::ranges::count(arguments.only, kind) != 0;
  };
  Selection selection = selection_of(arguments);
  selection.with_devices = is_wanted("devices");
  if (arguments.most) selection.last = *arguments.most;
  if (arguments.cursor && !trimmed(*arguments.cursor).empty()) {
    const std::optional<Cursor> cursor = Cursor::parse(*arguments.cursor);
    if (!cursor) throw Failure("--after takes the \"cursor\" of an export's last line", kExitUsage);
    selection.after = *cursor;
  }

  const auto print = [](const std::string& line) { std::fputs(line.c_str(), stdout); };
  std::string host;
  Visitor visitor{.node = [&](NodeState& node) {
    host = node.host;
    print(line_of(node));
  }};
  if (is_wanted("finished")) visitor.finished = [&](model::Finished& record) { print(line_of(record, false)); };
  if (is_wanted("running")) visitor.running = [&](model::Finished& record) { print(line_of(record, true)); };
  if (is_wanted("events")) visitor.event = [&](model::Event& event) { print(line_of(event)); };
  const Cursor cursor = read_daemon(selection, visitor, arguments.node_name);
  print(end_line(host, cursor));
  return 0;
}

}  // namespace rdmacg::cli
