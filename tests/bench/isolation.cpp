// One seeded mix of jobs on one table, through the product's own ledger: how many honest jobs fail under each policy.
#include <fmt/format.h>

#include <list>
#include <random>

#include "cli/records/fit.h"
#include "policy/guarantee.h"
#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/support/leased_context.h"

namespace rdmacg::bench {
namespace {

constexpr Count kNodeCpus = 64;
constexpr Count kTableQps = 16384;
constexpr int kMixedJobs = 5000;

struct MixedJob {
  Count cpus;
  Count need;  // at its start
  Count leak;  // in each step after that
  int steps;
};

// The standard fixes mt19937's numbers, and not those of its distributions.
std::vector<MixedJob> mix_of(unsigned seed) {
  std::mt19937 random(seed);
  std::vector<MixedJob> jobs;
  for (int number = 0; number < kMixedJobs; ++number) {
    const Count cpus = Count{1} << random() % 7;
    const Count each = (8 + random() % 57) * (random() % 20 == 0 ? 4 : 1);
    const Count leak = random() % 20 == 0 ? 200 + random() % 1800 : 0;
    jobs.push_back({cpus, std::min(each * cpus, kTableQps), leak, 5 + static_cast<int>(random() % 56)});
  }
  return jobs;
}

struct Isolation {
  std::optional<policy::Limit> limit;
  Count guaranteed = 0;
};

struct MixOutcome {
  int honest = 0;
  int failed = 0;
  std::vector<cli::Observation> peaks;  // of the jobs that never met a full table
};

class MixNode {
 public:
  explicit MixNode(const Isolation& isolation) : isolation_(isolation) {
    PerResource<std::optional<ledger::Split>> splits;
    if (isolation.guaranteed != 0) splits[Resource::qp] = {isolation.guaranteed, kTableQps - isolation.guaranteed};
    root_.set_splits(splits);
  }

  // A job starts as soon as there are CPUs for it. One that fails keeps them, so every policy has the same timetable.
  MixOutcome run(const std::vector<MixedJob>& mix) {
    for (auto next = mix.begin(); next != mix.end() || !running_.empty();) {
      for (; next != mix.end() && next->cpus <= idle_cpus_; ++next) start(*next);
      for (Running& each : running_) take(each, each.job.leak);
      running_.remove_if([&](Running& each) { return --each.job.steps == 0 && end(each); });
    }
    return outcome_;
  }

 private:
  struct Running {
    Running(ledger::Budget& root, const MixedJob& its_job) : job(its_job), budget(&root) {}

    MixedJob job;
    ledger::Budget budget;
    ledger::Context context{budget};
    Count held = 0;
    bool met_full_table = false;
  };

  void start(const MixedJob& job) {
    Running& each = running_.emplace_back(root_, job);
    const policy::NodeSize node(kNodeCpus, 0);
    PerResource<Count> dues;
    dues[Resource::qp] = node.part_of(isolation_.guaranteed, node.weight_of(static_cast<double>(job.cpus), 0));
    each.budget.set_dues(dues, false);
    ledger::Limits limits;
    if (isolation_.limit)
      limits.enforced[Resource::qp] = policy::evaluate(*isolation_.limit, Resource::qp, {[&] { return job.cpus; }});
    each.budget.set_limits(limits);
    idle_cpus_ -= job.cpus;
    take(each, job.need);
    if (job.leak != 0) return;
    ++outcome_.honest;
    if (each.held == job.need) return;
    ++outcome_.failed;
    each.context.destroy(Resource::qp, each.held);
    free_qps_ += std::exchange(each.held, 0);
  }

  void take(Running& each, Count wanted) {
    const Count got = each.context.fill(Resource::qp, std::min(wanted, free_qps_));
    each.met_full_table |= got < wanted && got == free_qps_;
    each.held += got;
    free_qps_ -= got;
  }

  bool end(const Running& each) {
    if (!each.met_full_table && each.held != 0) outcome_.peaks.push_back({each.held, each.job.cpus});
    idle_cpus_ += each.job.cpus;
    free_qps_ += each.held;
    return true;
  }

  const Isolation isolation_;
  ledger::Budget root_{nullptr};
  std::list<Running> running_;
  Count idle_cpus_ = kNodeCpus;
  Count free_qps_ = kTableQps;
  MixOutcome outcome_;
};

}  // namespace

void measure_isolation() {
  // With suggest's defaults, from an earlier mix of the same kind.
  const policy::Limit suggested = cli::fit_limit(MixNode({}).run(mix_of(1)).peaks, 95, 25, kTableQps).limit;
  const std::vector<MixedJob> mix = mix_of(2);
  for (const auto& [name, isolation] : std::vector<std::pair<std::string, Isolation>>{
           {"no policy", {}},
           {"`suggest`'s limit, " + policy::to_string(Resource::qp, suggested), {suggested}},
           {"a guarantee of 50%", {{}, kTableQps / 2}}}) {
    const MixOutcome outcome = MixNode(isolation).run(mix);
    print_row("Honest jobs that failed under " + name, "", fmt::format("{} of {}", outcome.failed, outcome.honest),
              fmt::format("{:.1f}%", 100.0 * outcome.failed / outcome.honest), "", true);
  }
}

}  // namespace rdmacg::bench
