#include "base/text.h"
#include "cli/records/daemon_source.h"
#include "cli/records/feed.h"
#include "cli/records/lines.h"

namespace rdmacg::cli {

int export_records(CommandLine& line) {
  Selection selection;
  std::vector<std::string> only;
  std::optional<unsigned> last;
  std::optional<std::string> node_name;
  std::optional<std::string> feed;
  const auto take_cursor = [&](const std::string& text) {
    const std::optional<Cursor> cursor = trimmed(text).empty() ? Cursor() : Cursor::parse(text);
    if (!cursor) throw UsageError("it takes the \"cursor\" of an export's last line");
    selection.after = *cursor;
  };
  add_target(line, selection.filter);
  add_filters(line, selection.filter);
  line.value("--after", "CURSOR", take_cursor, "Only what is new since the export that ended with this");
  line.list("--only", "KINDS", only, "Only some of finished, running, events and devices").repeated();
  line.number("-n,--last", last, "Only the newest so many of each kind");
  line.value("--node", "NAME", node_name, "Call this node so, and not by its host name");
  line.value("--to", "FOLDER", feed, "Append what is new to this node's files in a folder")
      .excludes({"--after", "--only", "--last", "--job", "--pod", "--user", "--device", "--since", "CGROUP"});
  line.parse({"rdmactl export --since 7d > node1.jsonl", "rdmactl export --to /shared/rdmacg"});
  if (feed) return append_to_feed(*feed, node_name);

  const std::string wanted = only.empty() ? "finished,events,devices" : join(only, ",");
  std::set<std::string> kinds;
  for (const std::string_view kind : split(wanted, ","))
    kinds.insert(one_of(kind, {"finished", "running", "events", "devices"}));
  if (kinds.empty()) throw UsageError("--only needs a kind, such as events");
  selection.with_devices = kinds.contains("devices");
  if (last) selection.last = *last;

  const auto print = [](const std::string& text) { std::fputs(text.c_str(), stdout); };
  Visitor visitor;
  if (kinds.contains("finished")) {
    visitor.finished = [&](model::Finished& record) {
      record.host = node_name.value_or(record.host);
      print(line_of(record, false));
    };
  }
  if (kinds.contains("running")) visitor.running = [&](model::Finished& record) { print(line_of(record, true)); };
  if (kinds.contains("events")) visitor.event = [&](model::Event& event) { print(line_of(event)); };
  const NodeState node = read_exporting_node(selection, node_name);
  print(line_of(node));
  print(end_line(node.host, read_daemon(selection, node, visitor)));
  return 0;
}

}  // namespace rdmacg::cli
