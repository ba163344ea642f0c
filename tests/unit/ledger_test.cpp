#include "daemon/ledger/lease.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>

#include "property.h"
#include "tests/support/leased_context.h"

namespace rdmacg::ledger {
namespace {

using enum Resource;
using test::holds;

void set_limit(Budget& budget, Resource resource, std::optional<Count> limit) {
  Limits limits = budget.limits();
  limits.enforced[resource] = limit;
  budget.set_limits(limits);
}

void set_observed(Budget& budget, Resource resource, std::optional<Count> limit) {
  Limits limits = budget.limits();
  limits.observed[resource] = limit;
  budget.set_limits(limits);
}

// Runs a ledger and a plain list of objects side by side. Each step of a create is a move of its own,
// so that recalls, limit changes and restarts fall between any two.
class Simulation {
 public:
  using Move = std::array<std::uint8_t, 4>;

  explicit Simulation(bool with_restarts) : with_restarts_(with_restarts) {
    make_budgets();
    for (std::size_t i = 0; i < kHome.size(); ++i) contexts_[i].emplace(budgets_[kHome[i]]);
  }
  ~Simulation() { stop(); }

  void play(const Move& move) {
    const auto [what, a, b, c] = move;
    const int dice = what % 32;
    if (dice < 4) {
      begin(a, b, c);
    } else if (dice < 13) {
      advance(a, b % 4 == 0);
    } else if (dice < 22) {
      begin(a, b, c);
      while (advance(creates_.size() - 1, false)) {
      }
    } else if (dice < 25) {
      destroy(a);
    } else if (dice < 29) {
      change_limit(a % kParent.size(), kKeys[b % kKeys.size()], c % 16 < 13 ? std::optional(c % 16) : std::nullopt,
                   b >= 224);
    } else if (dice == 29) {
      reopen(a % kHome.size());
    } else if (dice == 30 && with_restarts_) {
      restart(a);
    } else {
      static_cast<void>(budgets_[a % kParent.size()].headroom(kKeys[b % kKeys.size()]));
    }
  }

  void check_at_rest() {
    for (std::size_t i = creates_.size(); i-- > 0;) {
      while (advance(i, false)) {
      }
    }
    budgets_[0].sample();
    for (std::size_t group = 0; group < kParent.size(); ++group) {
      for (const Resource key : kKeys) {
        RC_ASSERT(budgets_[group].current(key) == total(group, key, Stage::made));
        if (!with_restarts_) RC_ASSERT(budgets_[group].tally(key).peak >= peaks_[group][key]);
      }
    }
    for (std::size_t owner = 0; owner < kHome.size(); ++owner) check_headroom(owner);
  }

 private:
  // Stages are in the order in which they come to count.
  enum class Stage { refused, claimed, asking, admitted, made };

  struct Create {
    std::size_t owner;
    Charge charge;
    Amounts tickets;
    Stage stage;
  };

  static constexpr std::size_t kNone = 99;
  static constexpr std::array<std::size_t, 5> kParent{kNone, 0, 1, 1, 0};
  static constexpr std::array<std::size_t, 5> kHome{2, 2, 3, 1, 4};
  static constexpr std::array kKeys{qp, mr, hca_object, mr_mem};

  static bool is_within(std::size_t group, std::size_t top) {
    return group != kNone && (group == top || is_within(kParent[group], top));
  }

  static Count amount_of(const Create& create, Resource key) {
    const auto found = std::ranges::find(create.charge, key, &Charge::value_type::first);
    return found == create.charge.end() ? 0 : found->second;
  }

  [[nodiscard]] Count total(std::size_t group, Resource key, Stage from) const {
    Count sum = 0;
    for (const Create& create : creates_) {
      if (create.stage >= from && is_within(kHome[create.owner], group)) sum += amount_of(create, key);
    }
    return sum;
  }

  // A new ledger has only the pages' word for what a group holds beyond its own limit, so ancestors
  // need not count that part.
  [[nodiscard]] Count certain(std::size_t group, Resource key) const {
    Count sum = total(group, key, Stage::admitted);
    for (std::size_t child = 0; restarted_ && child < kParent.size(); ++child) {
      if (kParent[child] != group) continue;
      const Count own_limit = std::min(limit(child, key), key == mr_mem ? kUnlimited : limit(child, hca_object));
      sum -= total(child, key, Stage::admitted) - std::min(certain(child, key), own_limit);
    }
    return sum;
  }

  [[nodiscard]] Count limit(std::size_t group, Resource key) const {
    return limits_[group].enforced[key].value_or(kUnlimited);
  }

  [[nodiscard]] bool fits(const Create& create, std::size_t group) const {
    return std::ranges::all_of(create.charge, [&](const auto& part) {
      return certain(group, part.first) + part.second <= limit(group, part.first);
    });
  }

  void make_budgets() {
    for (std::size_t group = 0; group < kParent.size(); ++group) {
      budgets_.emplace_back(group == 0 ? nullptr : &budgets_[kParent[group]]).set_limits(limits_[group]);
    }
  }

  void stop() {
    for (auto& context : contexts_) context->account.reset();
    while (!budgets_.empty()) budgets_.pop_back();
  }

  void restart(std::size_t first) {
    stop();
    make_budgets();
    for (std::size_t i = 0; i < kHome.size(); ++i) {
      const std::size_t owner = (first + i) % kHome.size();
      contexts_[owner]->join(budgets_[kHome[owner]]);
    }
    restarted_ = true;
  }

  void begin(std::size_t who, int kind, int size) {
    const std::size_t owner = who % kHome.size();
    Charge charge{{kind % 3 == 0 ? mr : qp, 1}, {hca_object, 1}};
    if (kind % 3 == 0) charge.emplace_back(mr_mem, 1 + size % 3);
    creates_.push_back({owner, charge, contexts_[owner]->claim(charge), Stage::claimed});
  }

  // Moves the first unfinished create from `index` on. True if it has further to go.
  bool advance(std::size_t index, bool kernel_fails) {
    if (creates_.empty()) return false;
    const auto create = std::find_if(creates_.begin() + static_cast<std::ptrdiff_t>(index % creates_.size()),
                                     creates_.end(), [](const Create& each) { return each.stage != Stage::made; });
    if (create == creates_.end()) return false;
    Context& context = *contexts_[create->owner];
    if (create->stage == Stage::claimed) {
      create->stage = context.covers(create->tickets) ? admit(*create) : Stage::asking;
    } else if (create->stage == Stage::asking) {
      const std::optional<Overrun> refusal = context.ask(create->tickets);
      create->stage = refusal ? refuse(*create, *refusal) : admit(*create);
    } else if (create->stage == Stage::refused || kernel_fails) {
      context.apply(&Counter::abandon, create->charge);
      creates_.erase(create);
      return false;
    } else {
      context.apply(&Counter::commit, create->charge);
      create->stage = Stage::made;
      note_peaks();
      return false;
    }
    return true;
  }

  [[nodiscard]] Stage admit(const Create& create) const {
    for (std::size_t group = kHome[create.owner]; group != kNone; group = kParent[group]) {
      RC_ASSERT(fits(create, group));
    }
    return Stage::admitted;
  }

  [[nodiscard]] Stage refuse(const Create& create, const Overrun& breach) const {
    std::size_t group = kHome[create.owner];
    for (; group != kNone && &budgets_[group] != breach.budget; group = kParent[group]) RC_ASSERT(fits(create, group));
    RC_ASSERT(group != kNone);
    RC_ASSERT(amount_of(create, breach.resource) > 0U);
    RC_ASSERT(breach.limit == limit(group, breach.resource));
    RC_ASSERT(breach.held == total(group, breach.resource, Stage::made));
    RC_ASSERT(total(group, breach.resource, Stage::refused) > breach.limit);
    return Stage::refused;
  }

  void note_peaks() {
    for (std::size_t group = 0; group < kParent.size(); ++group) {
      for (const Resource key : kKeys)
        peaks_[group][key] = std::max(peaks_[group][key], total(group, key, Stage::made));
    }
  }

  void destroy(std::size_t index) {
    if (creates_.empty()) return;
    const auto create = creates_.begin() + static_cast<std::ptrdiff_t>(index % creates_.size());
    if (create->stage != Stage::made) return;
    contexts_[create->owner]->apply(&Counter::release, create->charge);
    creates_.erase(create);
  }

  void change_limit(std::size_t group, Resource key, std::optional<Count> value, bool observed) {
    (observed ? limits_[group].observed : limits_[group].enforced)[key] = value;
    budgets_[0].sample();
    budgets_[group].set_limits(limits_[group]);
  }

  void reopen(std::size_t owner) {
    budgets_[0].sample();
    std::erase_if(creates_, [&](const Create& create) { return create.owner == owner; });
    contexts_[owner].emplace(budgets_[kHome[owner]]);
  }

  void check_headroom(std::size_t owner) {
    constexpr Count kPlenty = 20;
    Count promised = kPlenty;
    Count least = kPlenty;
    Count most = kPlenty;
    for (const Resource key : {qp, hca_object}) {
      promised = std::min(promised, budgets_[kHome[owner]].headroom(key).value_or(kPlenty));
      for (std::size_t group = kHome[owner]; group != kNone; group = kParent[group]) {
        const Count cap = limit(group, key);
        least = std::min(least, cap - std::min(cap, total(group, key, Stage::made)));
        most = std::min(most, cap - std::min(cap, certain(group, key)));
      }
    }
    RC_ASSERT(promised >= least);
    RC_ASSERT(promised <= most);
    Count made = 0;
    while (made < kPlenty && !contexts_[owner]->create({{qp, 1}, {hca_object, 1}})) ++made;
    RC_ASSERT(made == promised);
    contexts_[owner]->apply(&Counter::release, {{qp, made}, {hca_object, made}});
  }

  bool with_restarts_;
  bool restarted_ = false;
  std::array<Limits, kParent.size()> limits_;
  std::array<PerResource<Count>, kParent.size()> peaks_;
  std::deque<Budget> budgets_;
  std::array<std::optional<Context>, kHome.size()> contexts_;
  std::vector<Create> creates_;
};

void simulate(bool with_restarts) {
  const auto byte = rc::gen::resize(100, rc::gen::arbitrary<std::uint8_t>());
  const auto moves = *rc::gen::container<std::vector<Simulation::Move>>(rc::gen::container<Simulation::Move>(byte));
  Simulation simulation(with_restarts);
  for (const Simulation::Move& move : moves) simulation.play(move);
  simulation.check_at_rest();
}

TEST(LedgerModel, NeverOvershootsAndNeverRefusesFalsely) {
  EXPECT_TRUE(holds(2000, [] { simulate(false); }));
}

TEST(LedgerModel, TheSameHoldsAcrossRestarts) {
  EXPECT_TRUE(holds(2000, [] { simulate(true); }));
}

TEST(LedgerModel, ScribbledPagesTakeNoMoreThanTheirOwnLimit) {
  EXPECT_TRUE(holds(500, [](const std::vector<std::array<std::uint8_t, 3>>& moves) {
    constexpr std::array<Count, 8> kValues{0, 1, 4, 5, 6, 100, kMaxCount, kUnlimited};
    Budget root(nullptr);
    Budget middle(&root);
    Budget bad(&middle);
    Budget good(&root);
    set_limit(root, qp, 20);
    set_limit(middle, qp, 18);
    set_limit(bad, *rc::gen::element(qp, hca_object), 5);
    std::array<Context, 2> liars{Context(bad), Context(bad)};
    Context neighbour(good);
    for (const auto& [what, who, which] : moves) {
      Context& liar = liars.at(who % 2);
      Counter& counter = liar.counters.of[qp];
      const std::array fields{&counter.used, &counter.held, &counter.high, &counter.allowance};
      Amounts tickets;
      tickets[qp] = kValues.at(which % kValues.size());
      if (what % 8 < 4) *fields.at(what % 8) = tickets[qp];
      if (what % 8 == 4) liar.ask(tickets);
      if (what % 8 == 5) liar.join(bad);
      if (what % 8 == 6) root.find_overdrafts();
      if (what % 8 == 7) {
        RC_ASSERT(neighbour.fill(qp, 15) == 15U);
        neighbour.destroy(qp, 15);
      }
    }
    root.sample();
    RC_ASSERT(root.current(qp) <= kMaxCount);
    RC_ASSERT(root.tally(qp).peak <= kMaxCount);
    RC_ASSERT(neighbour.fill(qp) >= 15U);
  }));
}

TEST(LedgerModel, PeakIsExactWhenContextsDoNotOverlap) {
  EXPECT_TRUE(holds(100, [](const std::vector<std::array<std::uint8_t, 2>>& visits) {
    Budget root(nullptr);
    Budget job(&root);
    Count peak = 0;
    for (const auto& [count, freed] : visits) {
      Context context(freed % 2 == 0 ? job : root);
      context.fill(qp, count);
      context.destroy(qp, std::min(count, freed));
      root.sample();
      peak = std::max<Count>(peak, count);
    }
    RC_ASSERT(root.tally(qp).peak == peak);
  }));
}

// With so many idle contexts, the root takes no sample as each of the others ends.
TEST(LedgerModel, PeaksThatAreSampledLateAreNeitherLostNorAddedUp) {
  EXPECT_TRUE(holds(200, [](const std::vector<std::array<std::uint8_t, 2>>& moves) {
    Budget root(nullptr);
    std::array<Budget, 2> jobs{Budget(&root), Budget(&root)};
    std::deque<Context> idle;
    for (int i = 0; i < 2000; ++i) idle.emplace_back(root);
    std::array<std::optional<Context>, 4> contexts;
    std::array<Count, 4> held{};
    Count peak = 0;
    for (const auto& [who, count] : moves) {
      const std::size_t index = who % contexts.size();
      contexts[index].reset();
      held[index] = count % 3 == 0 ? 0 : contexts[index].emplace(jobs[index % 2]).fill(qp, count);
      peak = std::max(peak, held[0] + held[1] + held[2] + held[3]);
    }
    for (auto& context : contexts) context.reset();
    root.sample();
    RC_ASSERT(root.tally(qp).peak == peak);
    RC_ASSERT(root.current(qp) == 0U);
  }));
}

class Ledger : public testing::Test {
 protected:
  Budget root{nullptr};
  Budget left{&root};
  Budget right{&root};
};

TEST_F(Ledger, LimitOfZeroForbids) {
  set_limit(left, qp, 0);
  EXPECT_EQ(Context(left).fill(qp), 0);
  EXPECT_EQ(Context(right).fill(qp), 1000);
}

TEST_F(Ledger, RefusalNamesTheInnermostBudget) {
  set_limit(root, qp, 4);
  set_limit(left, hca_object, 4);
  Context context(left);
  ASSERT_FALSE(context.create({{qp, 4}, {hca_object, 4}}));
  const std::optional<Overrun> refusal = context.create({{qp, 1}, {hca_object, 1}});
  ASSERT_TRUE(refusal);
  EXPECT_EQ(refusal->budget, &left);
  EXPECT_EQ(refusal->resource, hca_object);
  EXPECT_EQ(refusal->held, 4);
  EXPECT_EQ(refusal->limit, 4);
}

TEST_F(Ledger, CreateRefusedOnOneKeyTakesNoOther) {
  set_limit(root, mr, 3);
  set_limit(left, mr_mem, 4096);
  Context context(left);
  EXPECT_TRUE(context.create({{mr, 1}, {mr_mem, 8192}}));
  EXPECT_EQ(Context(right).fill(mr), 3);
}

TEST_F(Ledger, LoweredObjectLimitHidesNoKindFromAncestors) {
  set_limit(root, qp, 60);
  Context context(left);
  ASSERT_FALSE(context.create({{qp, 50}, {hca_object, 50}}));
  set_limit(left, hca_object, 5);
  EXPECT_EQ(Context(right).fill(qp), 10);
}

TEST_F(Ledger, EarlierThreadIsNotRefusedForTheClaimsOfLaterOnes) {
  set_limit(left, qp, 1);
  Context context(left);
  const Amounts first = context.claim({{qp, 1}});
  const Amounts second = context.claim({{qp, 1}});
  EXPECT_FALSE(context.ask(first));
  EXPECT_TRUE(context.ask(second));
}

TEST_F(Ledger, LoweredLimitBindsAJobThatDestroysAndCreates) {
  Context context(left);
  context.fill(qp, 10);
  set_limit(left, qp, 5);
  for (int held = 9; held >= 5; --held) {
    context.destroy(qp, 1);
    EXPECT_EQ(context.fill(qp), 0) << held;
  }
  context.destroy(qp, 1);
  EXPECT_EQ(context.fill(qp), 1);
  set_limit(left, qp, std::nullopt);
  EXPECT_EQ(context.fill(qp), 1000);
}

// Stops a recall at its write to `allowance`, which alone lies on a read-only page, and creates just then.
TEST_F(Ledger, CreateInTheMiddleOfARecallIsCounted) {
  static const auto kPage = static_cast<std::size_t>(getpagesize());
  static char* memory;
  static Counters* counters;
  static std::atomic<bool> admitted;
  memory = static_cast<char*>(mmap(nullptr, 2 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(memory, MAP_FAILED);
  counters = new (memory + kPage - offsetof(Counter, allowance)) Counters{};
  admitted = false;
  struct sigaction on_write {};
  struct sigaction before {};
  on_write.sa_handler = [](int) {
    mprotect(memory + kPage, kPage, PROT_READ | PROT_WRITE);
    admitted = counters->of[cq].covers(counters->of[cq].claim(1));
  };

  set_limit(root, cq, 10);
  {
    const Lease interrupted(left, *counters);
    sigaction(SIGSEGV, &on_write, &before);
    mprotect(memory + kPage, kPage, PROT_READ);
    EXPECT_EQ(root.headroom(cq), 9);
    sigaction(SIGSEGV, &before, nullptr);
    EXPECT_TRUE(admitted);
    EXPECT_EQ(Context(right).fill(cq), 9);
  }
  munmap(memory, 2 * kPage);
}

TEST_F(Ledger, ManyPairsBelowTheLimitAskRarely) {
  set_limit(root, qp, 1000);
  set_limit(left, qp, 100);
  Context first(left);
  Context second(left);
  first.fill(qp, 90);
  for (int i = 0; i < 100'000; ++i) {
    Context& context = i % 2 == 0 ? first : second;
    ASSERT_EQ(context.fill(qp, 1), 1);
    context.destroy(qp, 1);
  }
  EXPECT_LT(first.asks + second.asks, 20);
}

TEST_F(Ledger, GrowthAsksAboutLogNTimesAndNeverWithoutALimit) {
  set_limit(left, qp, 1'000'000);
  Context limited(left);
  Context free(right);
  EXPECT_EQ(limited.fill(qp, 100'000) + free.fill(qp, 100'000), 200'000);
  EXPECT_LE(limited.asks, 12);
  EXPECT_EQ(free.asks, 0);
}

// The first page that a restarted daemon finds must not be leased what the later ones hold.
TEST_F(Ledger, AdoptionLeasesNothingThatPagesYetToBeFoundMayHold) {
  set_limit(root, qp, 100);
  Context idle;
  Context busy;
  idle.overdraw(hca_handle, 1);
  busy.overdraw(qp, 90);
  idle.join(left);
  EXPECT_EQ(idle.counters.of[qp].allowance, 0);
  busy.join(right);
  EXPECT_EQ(idle.fill(qp), 10);
}

TEST_F(Ledger, LateAdoptionTakesBackLeasesThatNoLongerFit) {
  set_limit(root, qp, 100);
  Context early(left);
  Context late;
  late.overdraw(qp, 90);
  late.join(right);
  EXPECT_EQ(early.fill(qp), 10);
}

TEST_F(Ledger, OverdraftStopsNeighboursHoweverItIsFound) {
  set_limit(root, qp, 100);
  set_limit(right, qp, 200);
  const std::array<std::function<void(Context&)>, 3> ways{[&](Context&) { root.find_overdrafts(); },
                                                          [&](Context&) { right.find_overdrafts(); },
                                                          [](Context& context) { context.fill(qp, 1); }};
  for (const auto& find : ways) {
    Context neighbour(left);
    Context context(right);
    context.overdraw(qp, 250);
    find(context);
    EXPECT_EQ(neighbour.fill(qp), 0);
  }
}

TEST_F(Ledger, LiftedLimitShowsItsOverdraftToTheNeighbours) {
  set_limit(root, qp, 100);
  set_limit(right, qp, 5);
  Context context(right);
  context.overdraw(qp, 98);
  root.find_overdrafts();
  Context neighbour(left);
  set_limit(right, qp, std::nullopt);
  EXPECT_EQ(neighbour.fill(qp), 2);
}

TEST_F(Ledger, ObservedLimitReportsItsFirstCrossingAndRefusesNothing) {
  set_observed(root, qp, 10);
  Context first(left);
  Context second(right);
  EXPECT_EQ(first.fill(qp, 6) + second.fill(qp, 4), 10);
  EXPECT_EQ(first.observed.size() + second.observed.size(), 0);
  EXPECT_EQ(second.fill(qp, 1), 1);
  ASSERT_EQ(second.observed.size(), 1);
  EXPECT_EQ(second.observed[0].budget, &root);
  EXPECT_EQ(second.observed[0].held, 10);
  EXPECT_EQ(second.observed[0].limit, 10);

  EXPECT_EQ(second.fill(qp, 100'000), 100'000);
  EXPECT_LT(second.asks, 20);
  EXPECT_EQ(root.headroom(qp), std::nullopt);
}

TEST_F(Ledger, ObservingLeavesAnEnforcedLimitInForce) {
  set_observed(left, qp, 2);
  Context context(left);
  EXPECT_NE(context.counters.observed_only & bit_of(qp), 0);
  set_limit(root, qp, 5);
  EXPECT_EQ(context.counters.observed_only & bit_of(qp), 0);
  EXPECT_EQ(context.fill(qp), 5);
  EXPECT_FALSE(context.observed.empty());
}

TEST_F(Ledger, PeakStopsAtTheLimitThatWasInForce) {
  set_limit(root, qp, 10);
  Context first(left);
  Context second(right);
  first.destroy(qp, first.fill(qp));
  second.destroy(qp, second.fill(qp));
  root.sample();
  EXPECT_EQ(root.tally(qp).peak, 10);
  EXPECT_EQ(root.current(qp), 0);
}

TEST_F(Ledger, PeakIncludesCreatesThatWereInFlightWhenTheLimitFell) {
  std::array<Context, 2> contexts{Context(left), Context(right)};
  for (Context& context : contexts) ASSERT_TRUE(context.covers(context.claim({{qp, 1}})));
  root.sample();
  set_limit(root, qp, 0);
  for (Context& context : contexts) context.apply(&Counter::commit, {{qp, 1}});
  for (Context& context : contexts) context.destroy(qp, 1);
  root.sample();
  EXPECT_EQ(root.tally(qp).peak, 2);
}

TEST_F(Ledger, TalliesAndEffectiveLimitsFollowThePathToTheRoot) {
  set_limit(root, qp, 7);
  set_limit(left, qp, 9);
  left.count_refusal(qp);
  right.count_would_refuse(qp);
  EXPECT_EQ(root.tally(qp), (Tally{0, 1, 1}));
  EXPECT_EQ(left.tally(qp), (Tally{0, 1, 0}));
  EXPECT_EQ(left.effective_limit(qp), 7);
  EXPECT_EQ(left.effective_limit(cq), std::nullopt);
}

}  // namespace
}  // namespace rdmacg::ledger
