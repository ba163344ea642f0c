#include "daemon/devices/process_scan.h"

#include <algorithm>
#include <fstream>

#include "base/files.h"
#include "base/text.h"
#include "protocol/account_page.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxTagsOfContext = 256;

const std::string& page_link() {
  static const std::string kLink = fmt::format("/memfd:{} (deleted)", kPageName);
  return kLink;
}

// A program that closed the page's descriptor still has it mapped. "START-END rw-s 0 00:01 INODE NAME"
void find_mapped_pages(const host::Process& process, ScannedProcess& found) {
  const std::string maps = read_value("maps", process.folder());
  for (const std::string_view line : split(maps, "\n")) {
    if (!line.ends_with(page_link())) continue;
    const auto words = split(line, " -");
    const auto number = [&](std::size_t word, int base) {
      return parse_number<std::uint64_t>(words[word], base).value_or(0);
    };
    const auto inode = parse_number<std::uint64_t>(split(line, " ")[4]);
    if (inode) found.pages.emplace(*inode, fmt::format("map_files/{:x}-{:x}", number(0, 16), number(1, 16)));
  }
}

void inspect(const host::Process& process, const std::set<dev_t>& devices, ScannedProcess& found) {
  // A process can put any number of locks on a device, and show them all through any number of descriptors.
  std::size_t tags_left = 65536;
  for (const std::string& number : list_folder("fd", process.folder())) {
    const std::string location = "fd/" + number;
    const std::string target = read_link(location, process.folder());
    const bool is_page = target == page_link();
    if (!is_page && !target.starts_with("/dev/") && !contains(target, "uverbs")) continue;
    const auto file = host::identify(process.folder(), location);
    if (file && is_page) found.pages.emplace(file->inode, location);
    if (file && devices.contains(file->character_device)) {
      const int fd = parse_number<int>(number).value_or(-1);
      found.contexts.push_back({fd, file->character_device, {}});
      if (tags_left != 0) found.contexts.back().tags = read_tags(process, fd);
      tags_left -= std::min(tags_left, found.contexts.back().tags.size());
    }
  }
  const auto lacks_page = [&](const OpenContext& context) {
    return std::ranges::any_of(context.tags, [&](std::uint64_t tag) { return !found.pages.contains(tag); });
  };
  if (std::ranges::any_of(found.contexts, lacks_page)) find_mapped_pages(process, found);
}

template <typename Look>
std::vector<ScannedProcess> visit_processes(const std::set<pid_t>& pids, const std::function<void()>& on_progress,
                                            const Look& look) {
  std::vector<ScannedProcess> processes;
  for (const pid_t pid : pids) {
    if (pid == getpid()) continue;
    if (on_progress) on_progress();
    const auto process = host::Process::open(pid);
    if (!process) continue;
    ScannedProcess found{pid, 0, {}, {}};
    look(*process, found);
    if (found.contexts.empty() && found.pages.empty()) continue;
    found.uid = process->uid();
    processes.push_back(std::move(found));
  }
  return processes;
}

// Any user can lock any file, so only the tags that are wanted are kept, a line at a time.
void find_locks(const std::set<std::uint64_t>& wanted, std::set<std::uint64_t>& alive) {
  std::ifstream locks("/proc/locks");
  for (std::string line; std::getline(locks, line);) {
    if (const auto tags = parse_tags(line))
      alive.insert(wanted.lower_bound(tags->first), wanted.upper_bound(tags->last));
  }
}

ProcessScan scan_of(const std::set<pid_t>& pids, const std::set<dev_t>& devices, const std::set<std::uint64_t>& asked,
                    const std::function<void()>& on_progress) {
  ProcessScan scan;
  scan.processes = visit_processes(pids, on_progress, [&](const host::Process& process, ScannedProcess& found) {
    inspect(process, devices, found);
  });
  std::set<std::uint64_t> pages;
  for (const ScannedProcess& process : scan.processes) {
    for (const auto& [id, location] : process.pages) pages.insert(id);
  }
  std::set<std::uint64_t> wanted = pages;
  wanted.insert(asked.begin(), asked.end());
  for (const ScannedProcess& process : scan.processes) {
    for (const OpenContext& context : process.contexts) {
      std::ranges::copy_if(context.tags, std::inserter(scan.alive, scan.alive.end()),
                           [&](std::uint64_t tag) { return wanted.contains(tag); });
    }
  }
  // Reading the locks stalls file locking on the whole node for a moment, so only when it must be.
  if (scan.alive.size() < wanted.size()) find_locks(wanted, scan.alive);

  // With the descriptors of both context and page closed, only mappings are left to show the holder.
  const auto is_lost = [&](std::uint64_t id) {
    return asked.contains(id) && scan.alive.contains(id) && !pages.contains(id);
  };
  if (std::ranges::any_of(asked, is_lost)) {
    const auto find_lost = [&](const host::Process& process, ScannedProcess& found) {
      find_mapped_pages(process, found);
      std::erase_if(found.pages, [&](const auto& page) { return !is_lost(page.first); });
    };
    std::ranges::move(visit_processes(host::all_processes(), on_progress, find_lost),
                      std::back_inserter(scan.processes));
  }
  return scan;
}

}  // namespace

std::optional<TagRange> parse_tags(std::string_view line) {
  if (!contains(line, " OFDLCK ") || contains(line, "->")) return std::nullopt;
  const auto words = split(line, " \t");
  const auto first = parse_number<std::uint64_t>(words[words.size() - 2]);
  const auto last = parse_number<std::uint64_t>(words.back());
  if (!first || !last || *last - *first > kMaxTagsOfContext) return std::nullopt;
  return TagRange{*first, *last};
}

std::vector<std::uint64_t> read_tags(const host::Process& process, int fd) {
  const std::string locks =
      read_file(fmt::format("fdinfo/{}", fd), process.folder(), 128 * kMaxTagsOfContext).value_or("");
  std::vector<std::uint64_t> tags;
  for (const std::string_view line : split(locks, "\n")) {
    const auto range = parse_tags(line);
    if (!range || tags.size() >= kMaxTagsOfContext) continue;
    for (std::uint64_t tag = range->first; tag <= range->last; ++tag) tags.push_back(tag);
  }
  return tags;
}

ProcessScan scan_processes(const std::set<dev_t>& devices, const std::set<std::uint64_t>& asked,
                           const std::function<void()>& on_progress) {
  return scan_of(host::all_processes(), devices, asked, on_progress);
}

ProcessScan scan_only(const std::set<pid_t>& pids, const std::set<dev_t>& devices) {
  return scan_of(pids, devices, {}, {});
}

}  // namespace rdmacg::daemon
