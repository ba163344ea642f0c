#include "cli/records/sources.h"

#include <filesystem>
#include <unordered_set>

#include "base/fd.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/child.h"
#include "cli/output.h"
#include "cli/records/feed.h"
#include "cli/records/lines.h"

namespace rdmacg::cli {
namespace {

// Beyond these, the oldest events are dropped, and an array's tasks are found only where they have their name.
constexpr std::size_t kMostEvents = 100'000;
constexpr std::size_t kMostJobNumbers = 1000;

// Selects, and drops what it has seen before.
class Merger {
 public:
  Merger(const Selection& selection, const Visitor& visitor) : selection_(selection), visitor_(visitor) {
    if (visitor.finished)
      sieve_.finished = [this](model::Finished& record) {
        if (selection_.takes(record) && ids_[name_host(record.host)].insert(record.id).second)
          visitor_.finished(record);
      };
    if (visitor.running)
      sieve_.running = [this](model::Finished& record) {
        name_host(record.host);
        if (selection_.takes(record)) visitor_.running(record);
      };
    if (visitor.event) sieve_.event = [this](model::Event& event) { take(event); };
    sieve_.node = [this](NodeState& node) {
      NodeState& known = nodes_[name_host(node.host)];
      if (std::pair(node.has_devices, node.time) >= std::pair(known.has_devices, known.time)) known = std::move(node);
    };
  }

  // A `host` replaces the one in the line.
  LineReader::Kind read(std::string_view line, std::string_view host) {
    host_ = host;
    return reader_.read(line, sieve_);
  }

  std::set<std::string> finish() {
    for (auto& [key, event] : events_) visitor_.event(event);
    std::set<std::string> hosts;
    for (const auto& [host, ids] : ids_) hosts.insert(host);
    for (auto& [host, node] : nodes_) {
      hosts.insert(host);
      selection_.narrow(node);
      if (visitor_.node) visitor_.node(node);
    }
    return hosts;
  }

 private:
  std::string& name_host(std::string& host) const { return host_.empty() ? host : host = host_; }

  // A later copy of an event has its later repeats.
  void take(model::Event& event) {
    if (!selection_.takes(event)) return;
    model::Event& known = events_[{event.id, name_host(event.host)}];
    if (event.total >= known.total) known = std::move(event);
    if (events_.size() > kMostEvents) events_.erase(events_.begin());
  }

  const Selection& selection_;
  const Visitor& visitor_;
  Visitor sieve_;
  LineReader reader_;
  std::string_view host_;
  std::map<std::string, std::unordered_set<std::int64_t>> ids_;
  std::map<std::pair<std::int64_t, std::string>, model::Event> events_;
  std::map<std::string, NodeState> nodes_;
};

// Follows the lines of one file or node, to tell whether they were whole.
class Stream {
 public:
  void read(std::string_view line, Merger& merger, std::string_view host = "") {
    if (++lines_ == 1 && line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    if (lines_ == 1 && (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff")))
      refusal_ = "it is UTF-16; save it as UTF-8";
    if (lines_ == 1 && line.starts_with("\x1f\x8b")) refusal_ = "it is compressed; pipe it through zcat to --from -";
    line = trimmed(line);
    if (line.empty() || line.starts_with('#') || !refusal_.empty()) return;
    // As clush and pdsh print it.
    if (const std::size_t start = line.find(": {\"type\""); !line.starts_with('{') && start != std::string_view::npos)
      line.remove_prefix(start + 2);
    using enum LineReader::Kind;
    const LineReader::Kind kind = merger.read(line, host);
    if (kind == too_new) refusal_ = "it is from a later rdmacg";
    if (kind == damaged && damaged_++ == 0) first_damaged_ = lines_;
    open_exports_ += kind == start ? 1 : kind == end ? -1 : 0;
    is_at_end_ = kind == end;
    whole_lines_ += kind == damaged ? 0 : 1;
  }

  // Empty if it was whole.
  [[nodiscard]] std::string problem() const {
    if (!refusal_.empty()) return refusal_;
    if (whole_lines_ == 0)
      return damaged_ == 0 ? "it is empty" : fmt::format("it is no export, or is cut short in line {}", first_damaged_);
    if (damaged_ > (is_at_end_ ? 0 : 1) || (damaged_ != 0 && first_damaged_ != lines_)) {
      return fmt::format("line {} is damaged{}", first_damaged_,
                         damaged_ == 1 ? "" : fmt::format(", as are {} more", damaged_ - 1));
    }
    if (!is_at_end_) return fmt::format("it is cut short at line {}", lines_);
    return open_exports_ > 0 ? "an export in it is cut short" : "";
  }

 private:
  std::size_t lines_ = 0;
  std::size_t whole_lines_ = 0;
  std::size_t damaged_ = 0;
  std::size_t first_damaged_ = 0;
  long open_exports_ = 0;
  bool is_at_end_ = false;
  std::string refusal_;
};

// Of a feed, a user who cannot read the nodes' files gets their own.
std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> files;
  for (const std::string& name : list_folder(folder)) {
    // A compressed one is listed so that it is named as missing.
    const auto has_ending = [&](const char* ending) {
      return lower_case(name).ends_with(std::string(".jsonl") + ending);
    };
    if (!name.starts_with('.') && std::ranges::any_of(std::array{"", ".gz", ".xz", ".zst", ".bz2"}, has_ending))
      files.push_back(fmt::format("{}/{}", folder, name));
  }
  std::ranges::sort(files);
  const auto is_closed = [](const std::string& file) { return access(file.c_str(), R_OK) != 0 && errno == EACCES; };
  if (std::ranges::none_of(files, is_closed) || access(users_folder(folder).c_str(), F_OK) != 0) return files;
  return files_in(user_folder(folder, geteuid()));
}

std::vector<Coverage::Gap> read_files(const std::vector<std::string>& names, Merger& merger) {
  std::vector<Coverage::Gap> gaps;
  for (const std::string& name : names) {
    std::error_code ignored;
    const std::vector<std::string> files =
        std::filesystem::is_directory(name, ignored) ? files_in(name) : std::vector{name};
    if (files.empty())
      gaps.push_back(
          {from_bytes(name), geteuid() == 0
                                 ? "it has no .jsonl file"
                                 : "it has no .jsonl file that you may read; yours come after a job that used RDMA"});
    for (const std::string& file : files) {
      const Fd fd(file == "-" ? dup(STDIN_FILENO) : open(file.c_str(), O_RDONLY | O_CLOEXEC));
      Stream stream;
      LineSplitter splitter([&](std::string_view line) { stream.read(line, merger); });
      while (fd && splitter.read_from(fd.get())) {
      }
      const std::string problem = errno != 0 ? std::strerror(errno) : stream.problem();
      if (!problem.empty()) gaps.push_back({from_bytes(file), problem});
    }
  }
  return gaps;
}

std::string export_command(const Selection& selection, const Visitor& visitor) {
  std::vector<std::string> kinds;
  for (const auto& [name, is_wanted] : {std::pair{"finished", bool(visitor.finished)},
                                        {"running", bool(visitor.running)},
                                        {"events", bool(visitor.event)},
                                        {"devices", selection.with_devices}}) {
    if (is_wanted) kinds.emplace_back(name);
  }
  std::vector<std::string> words{"rdmactl", "export", "--only", join(kinds, ",")};
  const auto add = [&](const char* option, const std::string& value) {
    words.push_back(fmt::format("{}={}", option, value));
  };
  if (!selection.jobs.empty()) add("--job", join({selection.jobs.begin(), selection.jobs.end()}, ","));
  if (selection.uid) add("--user", std::to_string(*selection.uid));
  if (selection.device) add("--device", *selection.device);
  if (selection.since) add("--since", format_time(*selection.since));
  if (selection.last <= std::numeric_limits<unsigned>::max()) add("--last", std::to_string(selection.last));
  if (selection.cgroup) words.push_back(to_bytes(*selection.cgroup));
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

// clush puts "NODE: " before each line of a node, and "clush: NODE: " before what it says of one itself.
std::vector<Coverage::Gap> ask_nodes(const Arguments& arguments, const std::string& command,
                                     const std::vector<Coverage::Gap>& left_out, Merger& merger) {
  const auto split_name = [](std::string_view line) {
    const std::size_t colon = line.find(": ");
    return colon == std::string_view::npos ? std::pair(std::string_view(), line)
                                           : std::pair(line.substr(0, colon), line.substr(colon + 2));
  };
  std::map<std::string, Stream, std::less<>> streams;
  std::map<std::string, std::string> failures;
  std::map<std::string, std::string> last_words;
  std::string general;
  const auto on_output = [&](std::string_view line) {
    const auto [node, text] = split_name(line);
    // A login may print a banner.
    if (!node.empty() && text.starts_with('{')) streams[std::string(node)].read(text, merger, node);
  };
  const auto on_error = [&](std::string_view line) {
    const auto [speaker, text] = split_name(trimmed(line));
    const auto [node, verdict] = split_name(text);
    if (speaker == "clush" && !node.empty() && node != "error") failures[std::string(node)] = verdict;
    last_words[std::string(speaker)] = text;
    general = line;
  };
  const std::string seconds = std::to_string(arguments.timeout_seconds);
  std::vector<std::string> words{
      "clush", "--nostdin", "--color=never", "-t", seconds, "-u", seconds, "-w", arguments.nodes.value_or("")};
  for (const Coverage::Gap& gap : left_out) words.insert(words.end(), {"-x", gap.source});
  words.push_back(command);
  try {
    run_child(words, on_output, on_error);
  } catch (const Failure& failure) {
    throw Failure(fmt::format("{}; -w needs ClusterShell (the package clustershell)", failure.what()));
  }
  if (streams.empty() && failures.empty())
    throw Failure("no node was asked: " + (general.empty() ? "clush gave no output" : general));

  std::vector<Coverage::Gap> gaps = left_out;
  for (const auto& [node, verdict] : failures) {
    const bool is_late = contains(verdict, "timeout");
    gaps.push_back(
        {from_bytes(node), is_late ? fmt::format("no {}answer in {} s", streams.contains(node) ? "whole " : "", seconds)
                                   : from_bytes(last_words.contains(node) ? last_words[node] : verdict)});
  }
  for (const auto& [node, stream] : streams) {
    if (!failures.contains(node) && !stream.problem().empty()) gaps.push_back({from_bytes(node), stream.problem()});
  }
  return gaps;
}

Coverage read_fleet(const Arguments& arguments, const Selection& selection, const Visitor& visitor,
                    const std::vector<Coverage::Gap>& left_out) {
  Merger merger(selection, visitor);
  Coverage coverage;
  coverage.gaps = arguments.nodes ? ask_nodes(arguments, export_command(selection, visitor), left_out, merger)
                                  : read_files(arguments.from, merger);
  coverage.hosts = merger.finish();
  // An empty table would say that nothing has happened.
  if (coverage.hosts.empty() && !arguments.json && coverage.complain() != 0) throw Failure("so there is no answer");
  return coverage;
}

}  // namespace

Json Coverage::added_to(Json report) const {
  report.update({{"nodes", hosts}, {"missing", Json::array()}});
  for (const Gap& gap : gaps) report["missing"].push_back({{"source", gap.source}, {"problem", gap.problem}});
  return report;
}

int Coverage::complain() const {
  // The nodes of a rack that is down have one message, but for their names in it.
  std::map<std::string, std::vector<const Gap*>> by_problem;
  for (const Gap& gap : gaps) {
    std::string problem = gap.problem;
    if (const std::size_t at = problem.find(gap.source); at != std::string::npos) problem.erase(at, gap.source.size());
    by_problem[problem].push_back(&gap);
  }
  std::fflush(stdout);
  for (const auto& [problem, alike] : by_problem) {
    std::vector<std::string> sources;
    for (const Gap* gap : alike) sources.push_back(gap->source);
    cli::complain(fmt::format("{}: {}", join(sources, ","), alike.front()->problem));
  }
  if (!gaps.empty() && !hosts.empty())
    cli::complain(fmt::format("so this answer is incomplete; it rests on {}", counted(hosts.size(), "node")));
  return gaps.empty() ? 0 : kExitProblem;
}

Coverage read_records(const Arguments& arguments, Selection selection, const Visitor& visitor) {
  if (!arguments.is_fleet()) {
    Coverage coverage;
    Visitor noting = visitor;
    noting.node = [&](NodeState& node) {
      coverage.hosts.insert(node.host);
      if (visitor.node) visitor.node(node);
    };
    read_daemon(selection, noting);
    return coverage;
  }
  // Only the node that ran its script knows the name of an array's task. The others know its number.
  const bool can_read_twice = std::ranges::count(arguments.from, "-") == 0;
  if (!can_read_twice || std::ranges::none_of(selection.jobs, model::is_alias))
    return read_fleet(arguments, selection, visitor, {});
  std::set<std::string> numbers;
  const auto note = [&](model::Finished& record) {
    if (numbers.size() < kMostJobNumbers) numbers.insert(record.group.job.label());
  };
  Coverage first = read_fleet(arguments, {.jobs = selection.jobs}, {.finished = note, .running = note}, {});
  if (first.hosts.empty()) return first;
  selection.jobs.merge(numbers);
  return read_fleet(arguments, selection, visitor, arguments.nodes ? first.gaps : std::vector<Coverage::Gap>());
}

std::string node_list(const std::vector<std::string>& names) {
  constexpr std::ptrdiff_t kNamedNodes = 8;
  if (std::ssize(names) <= kNamedNodes) return join(names, ", ");
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + kNamedNodes}, ", "),
                     std::ssize(names) - kNamedNodes);
}

}  // namespace rdmacg::cli
