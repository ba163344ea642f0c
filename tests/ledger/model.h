// A plain model of what each cgroup holds. It knows nothing of accounts, calls or claims.
#pragma once

#include <map>
#include <set>

#include "tests/ledger/uverbs.h"

namespace rdmacg::test {

// A context, an object or an MR's growth, and the cgroup that pays for it.
struct Charge {
  const Cgroup* cgroup = nullptr;
  Sizes sizes{};
};

inline Charge charge_of(const Cgroup& cgroup, bpf::Key key, __s64 bytes = 0) {
  Charge charge{&cgroup};
  charge.sizes.at(key) = 1;
  charge.sizes[bpf::kObjects] = key == bpf::kContexts ? 0 : 1;
  charge.sizes[bpf::kBytes] = bytes;
  return charge;
}

template <typename Entry>
void for_each(Map& map, const auto& taken, const auto& visit) {
  for (__u32 slot = 1; slot < 512; ++slot) {  // the lowest free slot is taken, and no run needs more
    if ((taken[slot / 64] >> slot % 64 & 1) != 0) visit(slot, *static_cast<Entry*>(value_in(&map, slot)));
  }
}

inline bpf::Counter& counter_of(const Cgroup& cgroup) {
  auto* found = static_cast<bpf::Counter*>(value_in(&counters, 0));
  for_each<bpf::Counter>(counters, shared.counter_slots, [&](__u32 /*slot*/, bpf::Counter& each) {
    if (each.cgroup == cgroup.folder.id && each.device != 0) found = &each;
  });
  return *found;
}

inline unsigned seed_count() {
  const char* wanted = std::getenv("RDMACG_LEDGER_SEEDS");
  return wanted == nullptr ? 300 : static_cast<unsigned>(std::stoul(wanted));
}

// By cgroup, descendants included.
class Sums {
 public:
  void add(const Charge& charge, __s64 sign = 1) {
    for (const Cgroup* each = charge.cgroup; each != nullptr; each = each->parent) {
      for (std::size_t key = 0; key < bpf::kKeys; ++key) {
        now[each].at(key) += sign * charge.sizes.at(key);
        peak[each].at(key) = std::max(peak[each].at(key), now[each].at(key));
      }
    }
  }

  // Whether a key that the charge counts in is above a limit on the way to the root.
  bool is_over(const Charge& charge, const std::array<Sizes, kLevels>& limits) {
    for (const Cgroup* each = charge.cgroup; each != nullptr; each = each->parent) {
      for (std::size_t key = 0; key < bpf::kKeys; ++key) {
        if (charge.sizes.at(key) > 0 && now[each].at(key) > limits.at(each->level).at(key)) return true;
      }
    }
    return false;
  }

  std::map<const Cgroup*, Sizes> now;
  std::map<const Cgroup*, Sizes> peak;
};

// A command that asks for room.
struct Asking {
  Charge charge;
  bool may_be_refused = false;
};

// While commands are under way the truth is a range: from what surely exists, to what may.
class Model {
 public:
  explicit Model(const std::array<Sizes, kLevels>& its_limits) : limits(its_limits) {}

  // A refusal is right if, at some moment of its command, all that may exist did not fit.
  void begin(Asking& asking) {
    most.add(asking.charge);
    askings_.insert(&asking);
    for (Asking* each : askings_) each->may_be_refused |= most.is_over(each->charge, limits);
  }

  void end(Asking& asking, bool has_succeeded) {
    askings_.erase(&asking);
    if (!has_succeeded) most.add(asking.charge, -1);
  }

  const std::array<Sizes, kLevels> limits;
  Sums least;
  Sums most;

 private:
  std::set<Asking*> askings_;
};

}  // namespace rdmacg::test
