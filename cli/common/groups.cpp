#include "cli/common/groups.h"

#include <fmt/format.h>

#include "cli/common/output.h"

namespace rdmacg::cli {

std::map<std::string, std::vector<std::string>> peak_texts(const model::GroupReport& group) {
  std::map<std::string, std::vector<std::string>> by_device;
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (usage.peak == 0 && usage.refused == 0) return;
    by_device[device].push_back(
        fmt::format("{} {}{}{}", key_of(resource), amount_text(resource, usage.peak),
                    usage.effective_limit ? " of " + amount_text(resource, usage.effective_limit) : "",
                    usage.refused == 0 ? "" : fmt::format(" ({} refused)", usage.refused)));
  });
  return by_device;
}

bool print_peaks(const model::GroupReport& group, std::FILE* stream) {
  const auto by_device = peak_texts(group);
  for (const auto& [device, peaks] : by_device)
    print_line(fmt::format("rdmacg: peaks on {}: {}", device, join(peaks, ", ")), stream);
  return !by_device.empty();
}

std::string owner_of(const model::GroupReport& group) {
  const std::string user = model::label_of(group.labels, "user");
  return !user.empty() ? user : group.uid ? user_name(*group.uid) : "-";
}

std::string name_of(const model::GroupReport& group) {
  return group.kind == model::GroupKind::job ? group.job.shown() : group.path;
}

std::string title_of(const model::GroupReport& group) {
  return group.kind == model::GroupKind::job ? group.job.title() : group.path;
}

std::string labels_text(const model::Labels& labels) {
  std::vector<std::string> words;
  words.reserve(labels.size());
  for (const auto& [key, value] : labels) words.push_back(fmt::format("{}={}", key, shell_word(value)));
  return join(words, " ");
}

}  // namespace rdmacg::cli
