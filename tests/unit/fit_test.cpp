#include "cli/records/fit.h"

#include <gmock/gmock.h>

#include "property.h"

namespace rdmacg::cli {
namespace {

using testing::ElementsAre;

Count allowed_by(const Fit& fit, const Observation& job) {
  return policy::evaluate(fit.limit, Resource::qp, {[&] { return job.cpus; }, {}, job.gpus}).value_or(kMaxCount);
}

TEST(Fit, ASmallCountGetsTheFloor) { EXPECT_EQ(fit_limit({{3}, {2}}, 95, 25).limit.value, kLeastSuggested); }

TEST(Fit, FollowsGpusWhereCpusSayNothing) {
  std::vector<Observation> jobs;
  for (const Count gpus : {1, 1, 2, 2, 4, 4, 8, 8}) jobs.push_back({1000 * gpus, 32, gpus});
  const Fit fit = fit_limit(jobs, 95, 25);
  EXPECT_EQ(fit.limit.kind, policy::Limit::Kind::per_gpu);
  EXPECT_EQ(fit.limit.value, 1250);
}

TEST(Fit, ThePercentileDecidesWhetherALeakIsLeftOut) {
  const std::vector<Observation> jobs{{400}, {500}, {300}, {90000}, {450}, {350}};
  EXPECT_EQ(fit_limit(jobs, 95, 20).limit.value, 600);
  EXPECT_THAT(fit_limit(jobs, 95, 20).outliers, ElementsAre(3));
  EXPECT_EQ(fit_limit(jobs, 100, 0).limit.value, 90000);
}

TEST(Fit, NoJobOnRecordGetsMoreThanTheTable) {
  EXPECT_EQ(fit_limit({{500}, {400}}, 95, 50, 600).limit.value, 600);
  EXPECT_EQ(fit_limit({{5}}, 95, 50, 100).limit.value, 100);
  std::vector<Observation> jobs;
  for (const Count cpus : {1, 2, 4, 8}) jobs.push_back({60 * cpus, cpus});
  const Fit fit = fit_limit(jobs, 95, 50, 600);
  EXPECT_EQ(allowed_by(fit, jobs.back()), 600);
  EXPECT_THAT(fit.outliers, ElementsAre());
}

TEST(Fit, TheHighestPeakIsOfEveryJobThatIsNotNamed) {
  const Fit fit = fit_limit({{1}, {1}, {1}, {1}, {1}, {11}}, 95, 25);
  EXPECT_EQ(fit.highest, 11);
  EXPECT_THAT(fit.outliers, ElementsAre());
}

TEST(Fit, PassesEveryHonestJobAndOneTwiceAsWideAndStopsALeak) {
  EXPECT_TRUE(test::holds(2000, [] {
    const auto between = [](Count least, Count most) {
      return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
    };
    const Count fixed = between(0, 20);
    const Count each = between(1, 200);
    const bool is_all_to_all = between(0, 1) == 1;
    const bool has_cpus = between(0, 1) == 1;
    const auto job_of = [&](Count ranks) {
      return Observation{fixed + each * ranks * (is_all_to_all ? ranks : 1), has_cpus ? ranks : 0, 0, ranks};
    };
    std::vector<Observation> jobs;
    for (const Count ranks : {1, 2, 4, 8, 16}) jobs.push_back(job_of(ranks));
    for (Count more = between(0, 40); more > 0; --more) jobs.push_back(job_of(between(1, 16)));
    Observation leaker = job_of(between(1, 16));
    leaker.peak = 30 * job_of(32).peak + 10 * kLeastSuggested;
    jobs.push_back(leaker);

    const Fit fit = fit_limit(jobs, 95, 25);
    RC_ASSERT(fit.outliers == std::vector{jobs.size() - 1});
    RC_ASSERT(allowed_by(fit, job_of(32)) >= job_of(32).peak);
  }));
}

}  // namespace
}  // namespace rdmacg::cli
