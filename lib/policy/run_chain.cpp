#include "policy/run_chain.h"

#include "base/text.h"
#include "protocol/account_page.h"

namespace rdmacg::policy {

std::vector<Run> parse_run_chain(std::string_view chain) {
  std::vector<Run> runs;
  for (const std::string_view link : split(chain, ";")) {
    const std::size_t colon = link.find(':');
    if (colon > 16 || !parse_number<std::uint64_t>(link.substr(0, colon), 16) || runs.size() == kMaxRunDepth) continue;
    const auto assignments = split(link.substr(colon + 1), ",");
    if (const auto limits = parse_assignments({assignments.begin(), assignments.end()})) {
      runs.push_back({std::string(link.substr(0, colon)), *limits});
    }
  }
  return runs;
}

Result<std::string> extend_run_chain(std::string_view chain, const Run& run) {
  std::string longer =
      fmt::format("{}{}{}:{}", chain, chain.empty() ? "" : ";", run.id, join(to_assignments(run.limits), ","));
  if (parse_run_chain(chain).size() == kMaxRunDepth || longer.size() >= kMaxRunChain) {
    return failure("runs with limits can be nested at most {} deep, in {} bytes of RDMACG_RUN", kMaxRunDepth,
                   kMaxRunChain - 1);
  }
  return longer;
}

}  // namespace rdmacg::policy
