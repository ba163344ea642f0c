#include "cli/records/sources.h"

#include <filesystem>

#include "base/fd.h"
#include "base/files.h"
#include "cli/common/child.h"
#include "cli/common/output.h"
#include "cli/records/clush.h"
#include "cli/records/daemon_source.h"
#include "cli/records/export_checker.h"
#include "cli/records/feed.h"

namespace rdmacg::cli {
namespace {

// Beyond these, an array's tasks are found only where they have their name.
constexpr std::size_t kMostJobNames = 1000;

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

// A node that has been renamed goes by the name that is read first.
void put_newest_first(std::vector<std::string>& files) {
  std::map<std::string, std::filesystem::file_time_type> written;
  std::error_code ignored;
  for (const std::string& file : files) written[file] = std::filesystem::last_write_time(file, ignored);
  std::ranges::stable_sort(files, std::greater(), [&](const std::string& file) { return written.at(file); });
}

std::vector<Coverage::Gap> read_files(const std::vector<std::string>& names, Merger& merger) {
  std::vector<Coverage::Gap> gaps;
  std::vector<std::string> files;
  for (const std::string& name : names) {
    std::error_code ignored;
    const std::vector<std::string> found =
        std::filesystem::is_directory(name, ignored) ? files_in(name) : std::vector{name};
    if (found.empty())
      gaps.push_back(
          {from_bytes(name), geteuid() == 0
                                 ? "it has no .jsonl file"
                                 : "it has no .jsonl file that you may read; yours come after a job that used RDMA"});
    files.insert(files.end(), found.begin(), found.end());
  }
  put_newest_first(files);
  for (const std::string& file : files) {
    const Fd fd(file == "-" ? dup(STDIN_FILENO) : open(file.c_str(), O_RDONLY | O_CLOEXEC));
    ExportChecker checker;
    LineSplitter splitter([&](std::string_view line) { checker.read(line, merger); });
    while (fd && splitter.read_from(fd.get())) {
    }
    const std::string problem = errno != 0 ? std::strerror(errno) : checker.problem();
    if (!problem.empty()) gaps.push_back({from_bytes(file), problem});
  }
  std::ranges::sort(gaps, {}, &Coverage::Gap::source);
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
  const Filter& filter = selection.filter;
  if (filter.job) add("--job", to_bytes(*filter.job));
  if (filter.uid) add("--user", std::to_string(*filter.uid));
  if (filter.device) add("--device", to_bytes(*filter.device));
  if (filter.since) add("--since", format_time(*filter.since));
  if (selection.last <= std::numeric_limits<unsigned>::max()) add("--last", std::to_string(selection.last));
  if (filter.cgroup) words.push_back(to_bytes(*filter.cgroup));
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

std::vector<Coverage::Gap> ask_nodes(const Sources& sources, const std::string& command,
                                     std::vector<Coverage::Gap> left_out, Merger& merger) {
  const std::string node_set = sources.nodes.value_or("");
  const std::vector<std::string> nodes = expand_nodes(node_set);
  std::set<std::string> unwanted;
  for (const Coverage::Gap& gap : left_out) unwanted.insert(gap.source);
  std::map<std::string, ExportChecker, std::less<>> checkers;
  const auto on_line = [&](std::string_view node, std::string_view text) {
    // A login may print a banner.
    if (text.starts_with('{')) checkers[std::string(node)].read(text, merger, node);
  };
  const NodeErrors errors = run_on_nodes(node_set, sources.timeout_seconds, unwanted, command, on_line);

  // Whatever clush says or leaves unsaid, a node is missing unless its answer is whole.
  std::vector<Coverage::Gap> gaps = std::move(left_out);
  for (const std::string& node : nodes) {
    const auto checker = checkers.find(node);
    const bool has_begun = checker != checkers.end();
    const std::string problem = has_begun ? checker->second.problem() : "it gave no answer";
    if (problem.empty() || unwanted.contains(node)) continue;
    gaps.push_back({from_bytes(node), errors.problem_of(node, sources.timeout_seconds, has_begun).value_or(problem)});
  }
  return gaps;
}

Coverage read_fleet(const Sources& sources, const Selection& selection, const Visitor& visitor,
                    const std::vector<Coverage::Gap>& left_out) {
  Merger merger(selection, visitor);
  Coverage coverage;
  coverage.gaps = sources.nodes ? ask_nodes(sources, export_command(selection, visitor), left_out, merger)
                                : read_files(sources.files, merger);
  coverage.hosts = merger.finish();
  coverage.names_cluster = merger.has_seen_cluster();
  return coverage;
}

// Only the node that ran its script knows the name of an array's task. The others know its number.
Coverage read_fleet_by_any_name(const Sources& sources, Selection selection, const Visitor& visitor) {
  std::set<std::string> names = selection.jobs();
  const bool can_read_twice = std::ranges::count(sources.files, "-") == 0;
  if (!can_read_twice || std::ranges::none_of(names, model::is_alias))
    return read_fleet(sources, selection, visitor, {});
  const auto note = [&](model::Finished& record) {
    if (names.size() < kMostJobNames) names.insert(record.group.job.label());
  };
  Coverage first = read_fleet(sources, {.filter = {.job = selection.filter.job}, .cluster = selection.cluster},
                              {.finished = note, .running = note}, {});
  if (first.hosts.empty()) return first;
  selection.filter.job = join({names.begin(), names.end()}, ",");
  return read_fleet(sources, selection, visitor, sources.nodes ? first.gaps : std::vector<Coverage::Gap>());
}

}  // namespace

void add_nodes(CommandLine& line, Sources& sources) {
  line.value("-w,--nodes", "NODESET", sources.nodes, "Ask these nodes, through clush");
  line.number("--timeout", sources.timeout_seconds, {1, 3600}, "Seconds to wait for each node").needs("--nodes");
}

void add_sources(CommandLine& line, Sources& sources) {
  add_nodes(line, sources);
  line.list("--from", "FILE", sources.files, "Read these exports or folders, and ask no daemon").excludes({"--nodes"});
  line.value("--cluster", "NAME", sources.cluster, "Leave out the jobs of other clusters");
  sources.is_for_json = line.wants_json();
}

Json Coverage::added_to(Json report) const {
  report.update({{"nodes", hosts}, {"missing", Json::array()}});
  for (const Gap& gap : gaps) report["missing"].push_back({{"source", gap.source}, {"problem", gap.problem}});
  return report;
}

int Coverage::report_gaps() const {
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
    complain(fmt::format("{}: {}", join(sources, ","), alike.front()->problem));
  }
  if (!gaps.empty() && !hosts.empty())
    complain(fmt::format("so this answer is incomplete; it rests on {}", counted(hosts.size(), "node")));
  return gaps.empty() ? 0 : kExitProblem;
}

Coverage read_records(const Sources& sources, Selection selection, const Visitor& visitor) {
  if (!sources.is_fleet()) {
    if (sources.cluster) throw UsageError("--cluster needs -w or --from");
    NodeState node = visitor.node ? read_node(selection) : NodeState{.time = wall_time()};
    read_daemon(selection, node, visitor);
    if (visitor.node) visitor.node(node);
    return {.hosts = {host_name()}};
  }
  selection.cluster = sources.cluster;
  Coverage coverage = read_fleet_by_any_name(sources, std::move(selection), visitor);
  if (sources.cluster && !coverage.names_cluster)
    complain(fmt::format("none of these records is of a job with the label cluster={}", *sources.cluster));
  // An empty table would say that nothing has happened, where JSON lists what is missing.
  if (coverage.hosts.empty() && !sources.is_for_json && coverage.report_gaps() != 0)
    throw Error("so there is no answer");
  return coverage;
}

std::string node_list(const std::vector<std::string>& names) {
  constexpr std::ptrdiff_t kNamedNodes = 8;
  if (std::ssize(names) <= kNamedNodes) return join(names, ", ");
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + kNamedNodes}, ", "),
                     std::ssize(names) - kNamedNodes);
}

}  // namespace rdmacg::cli
