// Jobs start, grow, shrink, are resized and end on one table with a guarantee that can be lowered, in turn and at once.
#include "policy/guarantee.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>

#include "tests/ledger/model.h"

namespace rdmacg::test {
namespace {

std::array<Sizes, kLevels> no_limits() {
  std::array<Sizes, kLevels> limits{};
  for (Sizes& each : limits) each.fill(bpf::kNoLimit);
  return limits;
}

struct Met {
  unsigned long refusals = 0;
  unsigned long shortfalls = 0;
  unsigned long short_parts = 0;
  unsigned long outliving = 0;
};

class SharedTable {
 public:
  explicit SharedTable(Met& met) : met_(met) { open(jobs_.emplace_back(Job{&root_, &daemon_})); }

  // As the daemon does.
  void guarantee() {
    for (bpf::Split& split : shared.splits[0].of) split = {0, bpf::kNoLimit};
    shared.splits[0].of[bpf::kAh] = {guaranteed_, pool_};
    shared.node_weight = static_cast<__u32>(node_.whole());
    shared.has_pools = counter_of(root_).splits = 1;
    is_in_force_ = true;
    alone([&] { settle(); });
    allowed_in_pool_ = std::max(pool_, pool_use());
    met_.shortfalls += allowed_in_pool_ > pool_ ? 1 : 0;
  }

  void play(int moves) {
    for (; moves > 0 && !testing::Test::HasFailure(); --moves) {
      Job& job = any_job();
      const unsigned dice = pick(20);
      if (dice < 3 && jobs_.size() < 7) {
        start();
      } else if (dice < 6 && job.cgroup != &root_) {
        one_in(2) ? end(job) : alone([&] { resize(job); });
      } else if (dice == 19 && is_in_force_ && one_in(4)) {
        lower();
      } else if (dice < 8) {
        race();
      } else {
        run_threads({job.task}, 0, [&](Task& /*task*/) { grow_or_shrink(job, 1 + pick(30), true); });
      }
      if (is_in_force_) check();
    }
  }

  void expect_all_given_back() {
    while (jobs_.size() > 1) end(jobs_.back());
    alone([&] {
      while (!jobs_.front().objects.empty()) destroy(jobs_.front());
    });
    EXPECT_EQ(counter_of(root_).stakes[bpf::kAh].part, 0);
    EXPECT_EQ(counter_of(root_).stakes[bpf::kAh].beyond, 0);
  }

 private:
  struct Job {
    Cgroup* cgroup;
    Task* task;
    File* file = nullptr;
    std::vector<Object*> objects;
    __s64 due = 0;
    __s64 granted = 0;  // what it can count on
    bool has_ended = false;

    [[nodiscard]] __s64 held() const { return std::ssize(objects); }
  };

  Job& any_job() { return *std::next(jobs_.begin(), pick(jobs_.size())); }
  void alone(const std::function<void()>& work) {
    run_threads({&daemon_}, 0, [&](Task& /*task*/) { work(); });
  }
  __s64 part_of(const Job& job) const {
    return job.cgroup == &root_ ? 0 : counter_of(*job.cgroup).stakes[bpf::kAh].part;
  }

  [[nodiscard]] __s64 pool_use() const {
    __s64 use = 0;
    for (const Job& job : jobs_) use += std::max<__s64>(job.held() - part_of(job), 0);
    return use;
  }

  [[nodiscard]] __s64 parts() const {
    __s64 sum = 0;
    for (const Job& job : jobs_) sum += part_of(job);
    return sum;
  }
  [[nodiscard]] __s64 pool_size() const { return std::min(pool_, guaranteed_ + pool_ - parts()); }

  // The table stays as large. What is held in parts cannot move to the pool.
  void lower() {
    if (allowed_in_pool_ > pool_) return;
    const __s64 less = pick(guaranteed_);
    guaranteed_ -= less;
    allowed_in_pool_ = pool_ += less;
    shared.splits[0].of[bpf::kAh] = {guaranteed_, pool_};
    for (Job& job : jobs_) {
      job.due = job.has_ended || job.cgroup == &root_
                    ? 0
                    : static_cast<__s64>(node_.part_of(guaranteed_, counter_of(*job.cgroup).weight));
      job.granted = std::min(job.granted, job.due);
    }
  }

  void open(Job& job) {
    job.file = &uverbs_.open_file();
    run_threads({job.task}, 0,
                [&](Task& task) { ASSERT_EQ(uverbs_.ioctl(task, *job.file, {Verb::open}, {Verb::open}, {}), 0); });
  }

  void start() {
    Cgroup& cgroup = uverbs_.add_cgroup(&root_);
    Job& job = jobs_.emplace_back(Job{&cgroup, &uverbs_.add_task(++last_id_, cgroup)});
    open(job);
    alone([&] { resize(job); });
  }

  // Nothing keeps the jobs together from having more than the node.
  void resize(Job& job) {
    if (job.has_ended) return;
    const Count weight = node_.weight_of(pick(9) / (one_in(4) ? 4.0 : 2.0), pick(3));
    job.due = static_cast<__s64>(node_.part_of(guaranteed_, weight));
    job.granted = std::min(job.granted, job.due);
    counter_of(*job.cgroup).is_weighed = 1;
    counter_of(*job.cgroup).weight = static_cast<__u32>(weight);
    if (one_in(2)) settle();  // else the daemon has died just then
  }

  void settle() {
    for (const Job& job : jobs_) {
      if (job.cgroup != &root_) uverbs_.control(bpf::kSettlePart, counter_of(*job.cgroup).holder);
    }
  }

  // First its cgroup goes, and the next time what has outlived that.
  void end(Job& job) {
    alone([&] {
      job.due = job.granted = 0;
      if (!std::exchange(job.has_ended, true)) {
        met_.outliving += job.held() != 0 ? 1 : 0;
        return uverbs_.remove(*job.cgroup);
      }
      const __u32 slot = counter_of(*job.cgroup).holder;
      uverbs_.close(*job.file);
      for_each<bpf::Report>(reports, shared.report_slots, [&](__u32 each, const bpf::Report& report) {
        if (report.word != 0) uverbs_.control(bpf::kFreeReport, each, report.word);
      });
      uverbs_.control(bpf::kFreeCounter, slot);
      jobs_.remove_if([&](const Job& each) { return &each == &job; });
      total_ = 0;
      for (const Job& each : jobs_) total_ += each.held();
    });
  }

  bool create(Job& job, bool is_alone) {
    const Verb verb{Verb::create, bpf::kAh};
    const __s64 granted = job.granted;
    const int error = uverbs_.ioctl(*job.task, *job.file, verb, verb, [&](Object* made) {
      job.objects.push_back(made);
      ++total_;
      EXPECT_TRUE(!is_in_force_ || total_ <= guaranteed_ + allowed_in_pool_) << "the table overflows";
    });
    if (error != ENOMEM) return error == 0;
    ++met_.refusals;
    EXPECT_GE(job.held(), std::min(granted, job.granted)) << "refused below its guarantee";
    if (!is_alone) return false;
    EXPECT_GE(job.held(), part_of(job));
    EXPECT_GE(pool_use(), pool_size()) << "refused with room in the pool";
    if (part_of(job) < job.due || parts() > guaranteed_) expect_no_part_to_spare();
    return false;
  }

  void expect_no_part_to_spare() {
    ++met_.short_parts;
    __s64 needed = 0;
    for (const Job& job : jobs_) needed += std::min(part_of(job), std::max(job.due, job.held()));
    EXPECT_EQ(needed, std::max(guaranteed_, parts())) << "a job has less than its due, and no other needs the rest";
  }

  void destroy(Job& job) {
    const Verb verb{Verb::destroy, bpf::kAh, 0, false, job.objects.back()};
    uverbs_.ioctl(*job.task, *job.file, verb, verb, [&](Object* /*none*/) {
      job.objects.pop_back();
      --total_;
    });
  }

  void grow_or_shrink(Job& job, unsigned count, bool is_alone) {
    const bool grows = !job.has_ended && !one_in(3);
    for (; count > 0 && !grows && !job.objects.empty(); --count) destroy(job);
    for (; count > 0 && grows && job.held() < 55 && create(job, is_alone); --count) yield();
  }

  void race() {
    std::vector<Task*> tasks;
    for (const Job& job : jobs_) tasks.push_back(job.task);
    uverbs_.failures = 8;
    run_threads(tasks, 2U << pick(7), [&](Task& task) {
      for (int left = 3; left > 0; --left) {
        if (Job& other = any_job(); &task == &daemon_ && other.cgroup != &root_) resize(other);
        grow_or_shrink(*std::ranges::find(jobs_, &task, &Job::task), 1 + pick(10), false);
      }
    });
    uverbs_.failures = 0;
  }

  void check() {
    for (Job& job : jobs_) {
      EXPECT_GE(part_of(job), job.granted) << "a part was taken away";
      job.granted = std::min(part_of(job), job.due);
    }
    EXPECT_LE(parts(), allowed_in_parts_);
    allowed_in_parts_ = std::max(guaranteed_, parts());
    EXPECT_EQ(counter_of(root_).stakes[bpf::kAh].part, parts());
    EXPECT_EQ(counter_of(root_).stakes[bpf::kAh].beyond, pool_use());
    EXPECT_LE(pool_use(), allowed_in_pool_) << "a shortfall has grown";
    allowed_in_pool_ = std::max(pool_, pool_use());
  }

  Met& met_;
  const policy::NodeSize node_{8, one_in(2) ? 4U : 0U};
  __s64 guaranteed_ = 1 + pick(40);
  __s64 allowed_in_parts_ = guaranteed_;
  __s64 pool_ = pick(15);
  Uverbs uverbs_{no_limits()};
  Cgroup& root_ = uverbs_.add_cgroup(nullptr);
  Task& daemon_ = uverbs_.add_task(1, root_);
  std::list<Job> jobs_;  // the first stands for the processes outside any job
  int last_id_ = 100;
  __s64 total_ = 0;
  __s64 allowed_in_pool_ = 0;
  bool is_in_force_ = false;
};

TEST(Guarantee, NoJobIsRefusedBelowItsPartAndTheTableNeverOverflows) {
  Met met;
  for (unsigned seed = 0; seed < seed_count() && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    reset_machine(seed);
    SharedTable table(met);
    if (one_in(3)) table.play(15);
    table.guarantee();
    table.play(80);
    table.expect_all_given_back();
  }
  for (const unsigned long times : {met.refusals, met.shortfalls, met.short_parts, met.outliving})
    EXPECT_GT(times, seed_count() / 10);
}

}  // namespace
}  // namespace rdmacg::test
