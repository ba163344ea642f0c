#include "host/survey.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "host/process.h"
#include "protocol/account_page.h"

namespace rdmacg::host {
namespace {

const std::string& page_link() {
  static const std::string kLink = fmt::format("/memfd:{} (deleted)", kPageName);
  return kLink;
}

// A program that closed the page's descriptor still has it mapped. "START-END rw-s 0 00:01 INODE NAME"
void find_mapped_pages(const Process& process, Holding& holding) {
  const std::string maps = read_value("maps", process.folder());
  for (const std::string_view line : split(maps, "\n")) {
    if (!line.ends_with(page_link())) continue;
    const auto words = split(line, " -");
    const auto number = [&](std::size_t word, int base) {
      return parse_number<std::uint64_t>(words[word], base).value_or(0);
    };
    const auto inode = parse_number<std::uint64_t>(split(line, " ")[4]);
    if (inode) holding.pages.emplace(*inode, fmt::format("map_files/{:x}-{:x}", number(0, 16), number(1, 16)));
  }
}

void inspect(const Process& process, const std::set<dev_t>& devices, Holding& holding) {
  for (const std::string& number : list_folder("fd", process.folder())) {
    const std::string location = "fd/" + number;
    const std::string target = read_link(location, process.folder());
    const bool is_page = target == page_link();
    if (!is_page && !target.starts_with("/dev/") && !contains(target, "uverbs")) continue;
    const auto file = identify(process.folder(), location);
    if (file && is_page) holding.pages.emplace(file->inode, location);
    if (file && devices.contains(file->character_device)) {
      const int fd = parse_number<int>(number).value_or(-1);
      holding.contexts.push_back({fd, file->character_device, process.tags_of(fd)});
    }
  }
  const auto lacks_page = [&](const OpenContext& context) {
    return std::ranges::any_of(context.tags, [&](std::uint64_t tag) { return !holding.pages.contains(tag); });
  };
  if (std::ranges::any_of(holding.contexts, lacks_page)) find_mapped_pages(process, holding);
}

template <typename Look>
std::vector<Holding> visit_processes(const Look& look) {
  std::vector<Holding> holdings;
  for (const std::string& name : list_folder("/proc")) {
    const auto pid = parse_number<pid_t>(name);
    if (!pid || *pid == getpid()) continue;
    const auto process = Process::open(*pid);
    if (!process) continue;
    Holding holding{*pid, 0, {}, {}};
    look(*process, holding);
    if (holding.contexts.empty() && holding.pages.empty()) continue;
    holding.uid = process->uid();
    holdings.push_back(std::move(holding));
  }
  return holdings;
}

}  // namespace

Survey survey_processes(const std::set<dev_t>& devices, const std::set<std::uint64_t>& doubtful) {
  Survey survey;
  survey.holdings =
      visit_processes([&](const Process& process, Holding& holding) { inspect(process, devices, holding); });
  std::set<std::uint64_t> pages;
  for (const Holding& holding : survey.holdings) {
    for (const OpenContext& context : holding.contexts) survey.alive.insert(context.tags.begin(), context.tags.end());
    for (const auto& [id, location] : holding.pages) pages.insert(id);
  }
  // Reading this stalls file locking on the whole node for a moment, so only when it must be.
  if (!std::ranges::includes(survey.alive, doubtful) || !std::ranges::includes(survey.alive, pages)) {
    for (const std::uint64_t tag : parse_tags(read_value("/proc/locks"))) survey.alive.insert(tag);
  }
  // With the descriptors of both context and page closed, only mappings are left to show the holder.
  const auto is_lost = [&](std::uint64_t id) {
    return doubtful.contains(id) && survey.alive.contains(id) && !pages.contains(id);
  };
  if (std::ranges::any_of(doubtful, is_lost)) {
    std::ranges::move(visit_processes([&](const Process& process, Holding& holding) {
                        find_mapped_pages(process, holding);
                        std::erase_if(holding.pages, [&](const auto& page) { return !is_lost(page.first); });
                      }),
                      std::back_inserter(survey.holdings));
  }
  return survey;
}

}  // namespace rdmacg::host
