#pragma once

#include <algorithm>

#include "daemon/ledger/lease.h"

namespace rdmacg::ledger {

using Charge = std::vector<std::pair<Resource, Count>>;

// The shim's side of one context.
struct Context {
  Counters counters{};
  std::optional<Lease> account;
  Count asks = 0;
  std::vector<Overrun> observed;

  Context() = default;
  explicit Context(Budget& budget) { join(budget); }

  void join(Budget& budget) { account.emplace(budget, counters); }

  Amounts claim(const Charge& charge) {
    Amounts tickets;
    for (const auto& [key, amount] : charge) tickets[key] = counters.of[key].claim(amount);
    return tickets;
  }

  [[nodiscard]] bool covers(const Amounts& tickets) const {
    return std::ranges::all_of(kResources, [&](Resource key) { return counters.of[key].covers(tickets[key]); });
  }

  std::optional<Overrun> ask(const Amounts& tickets) {
    ++asks;
    const Decision decision = account->ask(tickets);
    observed.insert(observed.end(), decision.observed.begin(), decision.observed.end());
    return decision.refusal;
  }

  void apply(void (Counter::*step)(Count), const Charge& charge) {
    for (const auto& [key, amount] : charge) (counters.of[key].*step)(amount);
  }

  std::optional<Overrun> create(const Charge& charge) {
    const Amounts tickets = claim(charge);
    const std::optional<Overrun> refusal = covers(tickets) ? std::nullopt : ask(tickets);
    apply(refusal ? &Counter::abandon : &Counter::commit, charge);
    return refusal;
  }

  // How many it got before the first refusal.
  Count fill(Resource key, Count most = 1000) {
    Count made = 0;
    while (made < most && !create({{key, 1}})) ++made;
    return made;
  }

  void destroy(Resource key, Count amount) { apply(&Counter::release, {{key, amount}}); }

  // As a shim does when no daemon answers and on_daemon_loss is "allow".
  void overdraw(Resource key, Count amount) {
    claim({{key, amount}});
    apply(&Counter::commit, {{key, amount}});
    counters.overdrawn = 1;
  }
};

}  // namespace rdmacg::ledger
