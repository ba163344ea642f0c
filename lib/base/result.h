#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <tl/expected.hpp>

namespace rdmacg {

// The error is a sentence for the user: what was tried, on what, and why it failed.
template <typename T = void>
using Result = tl::expected<T, std::string>;

template <typename... Args>
tl::unexpected<std::string> failure(fmt::format_string<Args...> format, Args&&... args) {
  return tl::make_unexpected(fmt::format(format, std::forward<Args>(args)...));
}

// The same, followed by what errno says.
template <typename... Args>
tl::unexpected<std::string> system_failure(fmt::format_string<Args...> format, Args&&... args) {
  const std::string cause = std::strerror(errno);
  return failure("{}: {}", fmt::format(format, std::forward<Args>(args)...), cause);
}

}  // namespace rdmacg
