#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace rdmacg::fuzz {

// Crashes, so that libFuzzer keeps the input.
inline void require(bool condition, std::string_view claim) {
  if (condition) return;
  std::fprintf(stderr, "failed: %.*s\n", static_cast<int>(claim.size()), claim.data());
  std::abort();
}

}  // namespace rdmacg::fuzz
