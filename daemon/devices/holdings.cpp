#include "daemon/devices/holdings.h"

#include <algorithm>

namespace rdmacg::daemon {

std::vector<model::Holder> largest_holders(const std::vector<Holding>& holdings) {
  struct Sum {
    Count count = 0;
    const Holding* largest = nullptr;
  };
  std::map<std::pair<std::string_view, uid_t>, Sum> sums;
  for (const Holding& holding : holdings) {
    if (holding.count == 0) continue;
    Sum& sum = sums[{holding.holder.cgroup, holding.holder.uid}];
    sum.count += holding.count;
    if (sum.largest == nullptr || holding.count > sum.largest->count) sum.largest = &holding;
  }
  std::vector<model::Holder> holders;
  holders.reserve(sums.size());
  for (const auto& [key, sum] : sums) holders.push_back({sum.count, sum.largest->holder});
  std::ranges::stable_sort(holders, std::greater(), &model::Holder::count);
  holders.resize(std::min(holders.size(), model::kListedHolders));
  return holders;
}

}  // namespace rdmacg::daemon
