#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace rdmacg::model {

struct JobName {
  std::string id;     // a number for Slurm, such as "17"; for PBS "17.server"
  std::string sluid;  // Slurm's unique name, where the cgroup goes by that

  // From the "job" and "sluid" of a report.
  static JobName from_label(const std::string& label, const std::string& sluid) {
    return {label == sluid ? "" : label, sluid};
  }

  [[nodiscard]] bool empty() const { return id.empty() && sluid.empty(); }
  [[nodiscard]] const std::string& label() const { return id.empty() ? sluid : id; }
  [[nodiscard]] bool answers_to(std::string_view wanted) const {
    return !wanted.empty() &&
           (wanted == id || id.starts_with(std::string(wanted) + ".") || lower_case(wanted) == lower_case(sluid));
  }

  bool operator==(const JobName&) const = default;
};

}  // namespace rdmacg::model
