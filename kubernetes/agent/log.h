#pragma once

#include <fmt/format.h>

#include "base/text.h"

namespace rdmacg::agent {

inline void log(std::string_view line) { fmt::print(stderr, "rdmacg-agent: {}\n", printable(line)); }

// For work that is tried again and again. It logs a problem when it is new, and when it has gone.
class Trouble {
 public:
  explicit Trouble(std::string recovery) : recovery_(std::move(recovery)) {}

  void note(const std::string& problem) {
    if (std::exchange(problem_, problem) != problem) log(problem);
  }
  void clear() {
    if (!std::exchange(problem_, "").empty()) log(recovery_);
  }

 private:
  std::string recovery_;
  std::string problem_;
};

}  // namespace rdmacg::agent
