// How a command fails.
#pragma once

#include <stdexcept>
#include <type_traits>
#include <utility>

namespace rdmacg::cli {

inline constexpr int kExitProblem = 1;
inline constexpr int kExitUsage = 2;

// Its message is a sentence for the user.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct UsageError : Error {
  using Error::Error;
};

// Takes a Result.
template <typename Thrown = Error>
auto value_or_throw(auto result) {
  if (!result) throw Thrown(result.error());
  if constexpr (!std::is_void_v<typename decltype(result)::value_type>) return std::move(*result);
}

}  // namespace rdmacg::cli
