#include "policy/warnings.h"

namespace rdmacg::policy {

std::vector<std::string> warnings(const Policy& policy) {
  std::vector<std::string> found;
  for (const Rule* rule : policy.rules()) {
    if (const std::size_t at = rule->cgroup.find_first_of("?[{"); at != std::string::npos) {
      found.push_back(fmt::format("{}: '{}' in \"{}\" is taken literally; only * and ** are wildcards", rule->source,
                                  rule->cgroup[at], rule->cgroup));
    }
  }
  return found;
}

}  // namespace rdmacg::policy
