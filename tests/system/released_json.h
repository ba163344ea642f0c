// The rule for comparing today's JSON with what an earlier release printed.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/json.h"

namespace rdmacg::test {

// Each place where `today` lacks or changes something that `released` had. New members of an object are allowed.
inline std::vector<std::string> lost_from(const Json& released, const Json& today, const std::string& place = "") {
  std::vector<std::string> losses;
  const auto descend = [&](const Json& old_part, const Json& new_part, const std::string& name) {
    for (std::string& loss : lost_from(old_part, new_part, fmt::format("{}/{}", place, name)))
      losses.push_back(std::move(loss));
  };
  if (released.is_object() && today.is_object()) {
    for (const auto& [key, value] : released.items()) {
      if (today.contains(key)) {
        descend(value, today.at(key), key);
      } else {
        losses.push_back(fmt::format("{}/{} is missing", place, key));
      }
    }
  } else if (released.is_array() && today.is_array() && released.size() == today.size()) {
    for (std::size_t i = 0; i < released.size(); ++i) descend(released.at(i), today.at(i), std::to_string(i));
  } else if (released != today) {
    losses.push_back(fmt::format("{} was {}, and is {}", place, to_text(released), to_text(today)));
  }
  return losses;
}

}  // namespace rdmacg::test
