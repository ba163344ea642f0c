#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "model/labels.h"

namespace rdmacg::model {

// Whether a name is that of an array's task or a heterogeneous job's part, or of all of them: 4_1, 4+1, 4_*, 4+*.
inline bool is_alias(std::string_view name) {
  const std::size_t mark = name.find_first_not_of("0123456789");
  if (mark == 0 || mark == std::string_view::npos || (name[mark] != '_' && name[mark] != '+')) return false;
  return name.substr(mark + 1) == "*" || parse_number<std::uint32_t>(name.substr(mark + 1));
}

inline std::string cluster_in(const Labels& labels) { return label_of(labels, "cluster"); }

struct JobName {
  std::string id;       // a number for Slurm, such as "17"; for PBS "17.server"
  std::string sluid;    // Slurm's unique name, where the cgroup goes by that
  std::string alias;    // such as "4_1"
  std::string cluster;  // empty if no label tells it

  // From the "job" and "sluid" of a report.
  static JobName from_label(const std::string& label, const std::string& sluid) {
    return {label == sluid ? "" : label, sluid};
  }

  [[nodiscard]] bool empty() const { return id.empty() && sluid.empty(); }
  [[nodiscard]] const std::string& label() const { return id.empty() ? sluid : id; }
  // As its owner knows it.
  [[nodiscard]] const std::string& shown() const { return alias.empty() ? label() : alias; }

  [[nodiscard]] bool answers_to(std::string_view wanted) const {
    if (is_alias(wanted)) return glob_matches(wanted, alias);
    return !wanted.empty() &&
           (wanted == id || id.starts_with(std::string(wanted) + ".") || lower_case(wanted) == lower_case(sluid));
  }

  bool operator==(const JobName&) const = default;
};

}  // namespace rdmacg::model
