// The kernel programs against a plain model. Threads race through random commands, and each seed interleaves them in
// another way. RDMACG_LEDGER_SEEDS sets how many seeds each test takes.
#include <gtest/gtest.h>

#include <algorithm>
#include <list>

#include "tests/ledger/model.h"

namespace rdmacg::test {
namespace {

struct Scenario {
  bool moves = false;     // threads change cgroups, use each other's files, and make MRs that pin nothing
  bool skips = false;     // the kernel skips hooks
  bool rewrites = false;  // the gate reads another command than the kernel does
  bool is_crowded = false;
  bool has_gates = true;
  bool is_brief = false;  // contexts and objects last a moment, and the daemon frees every entry that it can
};

constexpr std::array kKeysOfObjects{bpf::kPd, bpf::kAh, bpf::kMr};

std::array<Sizes, kLevels> random_limits() {
  std::array<Sizes, kLevels> limits{};
  for (int level = 0; level < kLevels; ++level) {
    Sizes& own = limits.at(level);
    const auto limit = [&](unsigned most) { return level != 0 && one_in(3) ? bpf::kNoLimit : 1 + pick(most); };
    own.fill(bpf::kNoLimit);
    for (const bpf::Key key : kKeysOfObjects) own.at(key) = limit(12 >> level);
    own[bpf::kObjects] = limit(30 >> level);
    own[bpf::kContexts] = level == 0 ? 3 + pick(4) : limit(4);
    own[bpf::kBytes] = level != 0 && one_in(3) ? bpf::kNoLimit : (2 + pick(20 >> level)) * kPage;
  }
  return limits;
}

// One seed's run.
class Node {
 public:
  explicit Node(const Scenario& scenario) : scenario_(scenario) {
    cgroups_.push_back(&uverbs_.add_cgroup(nullptr));
    for (int job = 0; job < 2; ++job) {
      Cgroup* parent = cgroups_.emplace_back(&uverbs_.add_cgroup(cgroups_[0]));
      for (int step = 0; step < 2; ++step) cgroups_.push_back(&uverbs_.add_cgroup(parent));
    }
    // Some have the same place among the calls.
    for (int number = 0; number < 5; ++number) {
      Cgroup* cgroup = any_cgroup();
      const int id = 100 + static_cast<int>(pick(3)) + number * bpf::kNearCalls;
      homes_[tasks_.emplace_back(&uverbs_.add_task(id, *cgroup))] = cgroup;
    }
    daemon_ = &uverbs_.add_task(1, *cgroups_[0]);
    uverbs_.has_gates = scenario.has_gates;
    if (scenario.is_crowded) crowd();
  }

  void race() {
    uverbs_.skips = scenario_.skips ? 2 + pick(30) : 0;
    uverbs_.failures = 8;
    std::vector<Task*> all = tasks_;
    if (scenario_.is_brief || one_in(2)) all.push_back(daemon_);
    run_threads(all, 2U << pick(9), [&](Task& task) {
      for (int left = 30; left > 0 && !testing::Test::HasFailure(); --left) {
        &task != daemon_ ? act(task) : scenario_.is_brief ? free_entries() : recount();
        yield();
      }
    });
    uverbs_.skips = uverbs_.failures = 0;
  }

  // With nothing else going on, each thread gets exactly the room that is left.
  void fill() {
    for (Task* task : tasks_) {
      alone(*task, [&] {
        Context* context = open(*task);
        for (int tries = 0; context != nullptr && tries < 12; ++tries) create(*task, *context);
      });
    }
  }

  void let_daemon_recount() {
    alone(*daemon_, [&] {
      for (const Context& context : contexts_) uverbs_.scan(*context.opener, *context.file);
      recount();
    });
  }

  void expect_true_counts() {
    for (const Cgroup* cgroup : cgroups_) {
      const bpf::Counter& counter = counter_of(*cgroup);
      for (std::size_t key = 0; key < bpf::kKeys; ++key) {
        // With no gate, a call whose end was skipped can pass for the next, and lend its size to that one's MR.
        if (key == bpf::kBytes && scenario_.skips && !scenario_.has_gates && !contexts_.empty()) continue;
        EXPECT_EQ(counter.of[key].held, model_.least.now[cgroup].at(key))
            << "cgroup " << cgroup->name << ", key " << key;
        EXPECT_EQ(counter.of[key].used, counter.of[key].held) << "cgroup " << cgroup->name << ", key " << key;
      }
    }
  }

  void expect_true_peaks_and_refusals() {
    for (const Cgroup* cgroup : cgroups_) {
      for (std::size_t key = 0; key < bpf::kKeys; ++key) {
        const __s64 peak = counter_of(*cgroup).of[key].peak;
        EXPECT_GE(peak, model_.least.peak[cgroup].at(key));
        EXPECT_LE(peak, std::min(model_.most.peak[cgroup].at(key), model_.limits.at(cgroup->level).at(key)));
      }
    }
    __u64 counted = 0;
    __u64 reported = 0;
    for (const bpf::Gauge& gauge : counter_of(*cgroups_[0]).of) counted += gauge.refused;
    for_each<bpf::Report>(reports, shared.report_slots, [&](__u32 /*slot*/, const bpf::Report& report) {
      if (report.kind == bpf::kRefused) reported += static_cast<__u32>(report.word);
    });
    EXPECT_EQ(counted, refusals);
    EXPECT_EQ(reported, refusals);
  }

  void expect_small_gains() {
    for (const Cgroup* job : cgroups_) {
      for (const bpf::Key key : kKeysOfObjects) {
        if (job->level != 1) continue;
        EXPECT_LE(model_.least.peak[job].at(key) - std::ssize(tasks_), model_.limits[1].at(key));
      }
    }
  }

  // Everything ends, and the daemon frees what is its to free.
  void expect_nothing_left() {
    alone(*daemon_, [&] {
      while (!contexts_.empty()) close(contexts_.front());
      for (Task* task : tasks_) task->exit_state = 1;
      if (scenario_.skips) recount();
      expect_true_counts();
      for (Cgroup* cgroup : std::vector(cgroups_.rbegin(), cgroups_.rend() - 1)) uverbs_.remove(*cgroup);
      for (int level = 0; level <= kLevels; ++level) free_entries();
    });
    EXPECT_EQ(std::to_array(shared.taken), others_entries_);
    EXPECT_EQ(shared.counter_slots[0] | shared.account_slots[0] | shared.report_slots[0], 0);
    for (__u32 place = 0; !scenario_.skips && place < places_in(&records); ++place) {
      EXPECT_EQ(value_in(&records, place), nullptr);
    }
  }

  unsigned long refusals = 0;
  unsigned long judged_refusals = 0;

 private:
  struct Held {
    Object* object;
    bpf::Key key;
    Charge charge;
  };

  struct Context {
    File* file;
    Task* opener;
    Charge charge;
    int users = 0;
    std::list<Held> idle;  // a thread takes an object out while it works on it
  };

  static void expect_right_workloads() {
    for_each<bpf::Account>(accounts, shared.account_slots, [](__u32 /*slot*/, const bpf::Account& account) {
      const auto at = [](__u32 slot) { return static_cast<const bpf::Counter*>(value_in(&counters, slot)); };
      if (account.is_open == 0) return;
      const bpf::Counter* job = at(account.leaf)->depth == 1 ? at(account.leaf) : at(at(account.leaf)->parent);
      EXPECT_EQ(at(account.leaf)->cgroup, account.cgroup);
      EXPECT_EQ(std::pair(at(account.workload)->cgroup, at(account.workload)->device),
                std::pair(job->cgroup, __u64{0}));
    });
  }

  Cgroup* any_cgroup() { return cgroups_.at(1 + pick(cgroups_.size() - 1)); }

  // Others have taken so much of each table that a workload's share is a few entries.
  void crowd() {
    others_entries_[bpf::kAccountTable] = bpf::kMaxAccounts - 100 - pick(200);
    others_entries_[bpf::kCallTable] = bpf::kMaxCalls - pick(100);
    others_entries_[bpf::kRecordTable] = bpf::kMaxRecords - 800;
    others_entries_[bpf::kReportTable] = bpf::kMaxReports - pick(200);
    std::ranges::copy(others_entries_, &shared.taken[0]);
  }

  void alone(Task& task, const std::function<void()>& work) {
    is_alone_ = true;
    run_threads({&task}, 0, [&](Task& /*task*/) { work(); });
    is_alone_ = false;
  }

  void recount() {
    uverbs_.control(bpf::kSweep);
    uverbs_.control(bpf::kRecount, 0, shared.accounts_end);
  }

  void free_entries() {
    for_each<bpf::Report>(reports, shared.report_slots, [&](__u32 slot, const bpf::Report& report) {
      if (report.word != 0) uverbs_.control(bpf::kFreeReport, slot, report.word);
    });
    for_each<bpf::Counter>(counters, shared.counter_slots, [&](__u32 slot, const bpf::Counter& counter) {
      if (is_alone_ || counter.device == 0) uverbs_.control(bpf::kFreeCounter, slot);
    });
  }

  void act(Task& task) {
    if (scenario_.moves && one_in(6)) task.cgroups = &(homes_[&task] = any_cgroup())->set;
    std::vector<Context*> usable;
    for (Context& each : contexts_) {
      if (scenario_.moves || each.charge.cgroup == homes_[&task]) usable.push_back(&each);
    }
    if (usable.empty() || one_in(12)) return static_cast<void>(open(task));
    Context& context = *usable[pick(usable.size())];
    ++context.users;
    const unsigned choice = pick(10);
    if (choice == 0) {
      uverbs_.ioctl(task, *context.file, {}, {}, {});
    } else if ((choice < 6 && !scenario_.is_brief) || context.idle.empty()) {
      create(task, context);
    } else {
      const Held held = context.idle.front();
      context.idle.pop_front();
      held.key == bpf::kMr&& one_in(2) ? reregister(task, context, held) : destroy(task, context, held);
    }
    if (--context.users == 0 && one_in(scenario_.is_brief ? 2 : 15)) close(context);
  }

  // Sends a command that needs room, and checks the gate's verdict. Returns whether it succeeded.
  bool ask(Task& task, File& file, const Verb& verb, const Charge& charge,
           const std::function<void(Object*)>& on_made) {
    Asking asking{charge};
    model_.begin(asking);
    const int error = uverbs_.ioctl(task, file, verb, shown_for(verb), on_made);
    model_.end(asking, error == 0);
    const bool is_honest = scenario_.has_gates && !scenario_.rewrites;
    // A doubtful count gives a create the benefit of the doubt, until a recount has had the context to itself.
    if (error == 0 && is_honest && (!scenario_.skips || is_alone_)) {
      EXPECT_FALSE((is_alone_ ? model_.most : model_.least).is_over(charge, model_.limits)) << "passed a limit";
    }
    if (scenario_.is_brief) expect_right_workloads();
    if (error != ENOMEM) return error == 0;
    ++refusals;
    // A skipped hook shows only once its command has ended, and making up for it takes several steps.
    const bool is_sure = !scenario_.skips || uverbs_.was_gate_alone;
    if (is_honest && !scenario_.is_crowded && is_sure) {
      ++judged_refusals;
      EXPECT_TRUE(asking.may_be_refused) << "refused below every limit";
    }
    return false;
  }

  Verb random_create() {
    const bpf::Key key = kKeysOfObjects.at(pick(kKeysOfObjects.size()));
    return key == bpf::kMr ? random_range(Verb::create) : Verb{Verb::create, key};
  }

  [[nodiscard]] Verb random_range(Verb::Kind kind) const {
    return {kind, bpf::kMr, (1 + pick(4)) * kPage, scenario_.moves && one_in(4)};
  }

  Verb shown_for(const Verb& verb) {
    const bool is_rewritten = scenario_.rewrites && verb.key != bpf::kMr && verb.kind != Verb::open && one_in(4);
    return !is_rewritten ? verb : one_in(2) ? Verb() : random_create();
  }

  Context* open(Task& task) {
    File& file = uverbs_.open_file();
    const Charge charge = charge_of(*homes_[&task], bpf::kContexts);
    if (!ask(task, file, {Verb::open}, charge, {})) {
      uverbs_.close(file);
      return nullptr;
    }
    model_.least.add(charge);
    return &contexts_.emplace_back(Context{&file, &task, charge});
  }

  void create(Task& task, Context& context) {
    if (std::ranges::count(context.file->is_taken, true) > 50) return;
    const Verb verb = random_create();
    Held held{nullptr, verb.key, charge_of(*homes_[&task], verb.key, verb.on_demand ? 0 : verb.bytes)};
    const auto on_made = [&](Object* made) {
      held.object = made;
      model_.least.add(held.charge);
    };
    if (ask(task, *context.file, verb, held.charge, on_made)) context.idle.push_back(held);
  }

  void reregister(Task& task, Context& context, Held held) {
    Verb verb = random_range(Verb::reregister);
    verb.object = held.object;
    const __s64 change = (verb.on_demand ? 0 : verb.bytes) - held.object->pinned;
    Charge growth{held.charge.cgroup};
    Charge shrinkage = growth;
    (change > 0 ? growth : shrinkage).sizes[bpf::kBytes] = std::abs(change);
    const auto on_made = [&](Object* made) {
      held.object = made;
      held.charge.sizes[bpf::kBytes] += change;
    };
    model_.least.add(shrinkage, -1);
    const bool has_changed = ask(task, *context.file, verb, growth, on_made);
    model_.least.add(has_changed ? growth : shrinkage);
    if (has_changed) model_.most.add(shrinkage, -1);
    context.idle.push_back(held);
  }

  void destroy(Task& task, Context& context, const Held& held) {
    const Verb verb{Verb::destroy, held.key, 0, false, held.object};
    const int error = uverbs_.ioctl(task, *context.file, verb, shown_for(verb),
                                    [&](Object* /*none*/) { model_.least.add(held.charge, -1); });
    EXPECT_TRUE(error != ENOMEM || scenario_.rewrites || scenario_.is_crowded) << "a destroy was refused";
    error == 0 ? model_.most.add(held.charge, -1) : context.idle.push_back(held);
  }

  void close(Context& open) {
    Context context = open;
    contexts_.remove_if([&](const Context& each) { return &each == &open; });
    context.idle.push_back({.charge = context.charge});
    for (const Held& held : context.idle) model_.least.add(held.charge, -1);
    uverbs_.close(*context.file);
    for (const Held& held : context.idle) model_.most.add(held.charge, -1);
  }

  const Scenario scenario_;
  Model model_{random_limits()};
  Uverbs uverbs_{model_.limits};
  std::vector<Cgroup*> cgroups_;  // parents first
  std::vector<Task*> tasks_;
  std::map<Task*, Cgroup*> homes_;
  Task* daemon_;
  std::list<Context> contexts_;
  std::array<__s64, bpf::kTables> others_entries_{};
  bool is_alone_ = false;
};

// Returns how many refusals a seed has judged, on average.
double for_each_seed(const Scenario& scenario, const std::function<void(Node&)>& after_race) {
  const unsigned seeds = seed_count();
  unsigned long judged = 0;
  for (unsigned seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    reset_machine(seed);
    Node node(scenario);
    node.race();
    judged += node.judged_refusals;
    after_race(node);
    node.expect_nothing_left();
  }
  return static_cast<double>(judged) / seeds;
}

void expect_exact(Node& node) {
  node.expect_true_counts();
  node.fill();
  node.expect_true_peaks_and_refusals();
}

TEST(Ledger, RacersGetExactlyTheirLimits) { EXPECT_GT(for_each_seed({}, expect_exact), 10); }

TEST(Ledger, EachObjectIsChargedToTheCgroupThatMadeIt) { EXPECT_GT(for_each_seed({.moves = true}, expect_exact), 10); }

TEST(Ledger, SkippedHooksRefuseNobodyAndLimitsAreExactAgainWithNoDaemon) {
  const auto check = [](Node& node) {
    node.fill();
    node.let_daemon_recount();
    node.expect_true_counts();
  };
  EXPECT_GT(for_each_seed({.skips = true}, check), 2);
}

TEST(Ledger, ASlotThatIsUsedAgainDuringALookUpIsNotTakenForItsLastOwner) {
  for_each_seed({.moves = true, .is_brief = true}, &Node::expect_true_counts);
}

TEST(Ledger, WithFullTablesNoLimitIsPassed) {
  for_each_seed({.moves = true, .is_crowded = true}, &Node::expect_true_counts);
}

TEST(Ledger, ARewrittenCommandIsCountedAsWhatItDidAndGainsOneObjectAThread) {
  for_each_seed({.moves = true, .rewrites = true}, [](Node& node) {
    node.expect_true_counts();
    node.expect_small_gains();
  });
}

TEST(Ledger, WithNoGatesItStillCounts) {
  for_each_seed({.moves = true, .has_gates = false}, &Node::expect_true_counts);
}

TEST(Ledger, WithNoGatesARecountMakesUpForSkippedHooks) {
  for_each_seed({.skips = true, .has_gates = false}, [](Node& node) {
    node.let_daemon_recount();
    node.expect_true_counts();
  });
}

}  // namespace
}  // namespace rdmacg::test
