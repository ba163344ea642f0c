// RapidCheck with a fixed seed, so that a failure in CI is the same failure at a desk.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <sstream>
#include <string_view>

namespace rdmacg::test {

// The sanitizers' build is twenty times slower, and the plain one has run every case.
inline constexpr int kThinning = std::string_view(SANITIZERS).empty() ? 1 : 10;

template <typename Property>
testing::AssertionResult holds(int cases, Property property) {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = (cases + kThinning - 1) / kThinning;
  parameters.maxSize = 200;
  const auto result = rc::detail::checkTestable(std::move(property), rc::detail::TestMetadata(), parameters);
  if (result.template is<rc::detail::SuccessResult>()) return testing::AssertionSuccess();
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  return testing::AssertionFailure() << message.str();
}

// Text made of up to `most` of the given pieces.
inline std::string text_from(const std::vector<std::string>& pieces, std::size_t most) {
  std::string text;
  for (auto left = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, most + 1)); left > 0; --left) {
    text += *rc::gen::elementOf(pieces);
  }
  return text;
}

}  // namespace rdmacg::test
