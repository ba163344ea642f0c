#include "cli/limits/typed_limits.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace rdmacg::cli {
namespace {

using Readings = std::vector<std::pair<std::vector<std::string>, std::string>>;

void expect_readings(const Readings& cases) {
  for (const auto& [arguments, expected] : cases) {
    const auto typed = parse_typed_limits(arguments);
    EXPECT_EQ(
        typed ? typed->device.value_or("-") + " " + join(policy::to_assignments(typed->limits), " ") : typed.error(),
        expected)
        << join(arguments, "|");
  }
}

TEST(TypedLimits, LineOfRdmaMaxNamesItsDevice) {
  expect_readings({
      {{"rxe0", "hca_handle=2"}, "rxe0 hca_handle=2"},
      {{"mlx5_0 hca_handle=2 hca_object=max \n"}, "mlx5_0 hca_object=max hca_handle=2"},
      {{"mlx5_*", "qp=1"}, "mlx5_* qp=1"},
      {{"*", "qp=1"}, "* qp=1"},
  });
}

TEST(TypedLimits, SpacesAndCommasDoNotMatter) {
  expect_readings({
      {{"qp=4,mr=5"}, "- qp=4 mr=5"},
      {{"qp=4,", "mr=5"}, "- qp=4 mr=5"},
      {{"qp", "=", "4", "mr=", "5"}, "- qp=4 mr=5"},
      {{"mr_mem=64", "GiB", "qp=1"}, "- qp=1 mr_mem=64G"},
      {{"mr_mem=1.5 G", "ah=25 %"}, "- ah=25% mr_mem=1536M"},
  });
}

TEST(TypedLimits, WhatIsUnclearIsRefused) {
  const std::string two =
      "these are limits for both rxe0 and rxe1; run one command for each device, or name them with one glob such as "
      "'mlx5_*'";
  expect_readings({
      {{"rxe0", "hca_handle=2", "rxe1", "hca_handle=3"}, two},
      {{"rxe0 hca_handle=2 hca_object=max\nrxe1 hca_handle=2 hca_object=max"}, two},
      {{"qp=1", "rxe0"}, R"("rxe0" is not KEY=VALUE; a device goes before the limits, or after --device)"},
      {{"storage", "qp=1"}, R"("storage" is not KEY=VALUE; if it is a device, put --device before it)"},
      {{"rxe0"}, "give at least one KEY=VALUE, such as qp=64"},
      {{"qp", "4"}, R"("qp" is not KEY=VALUE, such as qp=64)"},
      {{"qp:4"}, R"("qp:4" is not KEY=VALUE, such as qp=64)"},
      {{"qp=", "mr=4"}, R"(qp: "" is not a number)"},
      {{"qp=4", "096"}, R"("096" is not KEY=VALUE, such as qp=64)"},
      {{"qp=4,096"}, R"(qp: "4,096" has a separator that could mean thousands or decimals; leave it out)"},
      {{"qp=4;mr=5"}, R"("qp=4;mr=5" has more than one =; give each KEY=VALUE as an argument of its own)"},
  });
}

}  // namespace
}  // namespace rdmacg::cli
