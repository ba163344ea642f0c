// The lists that shell completion asks for.
#include <set>

#include "cli/common/device_text.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"

namespace rdmacg::cli {

int complete(CommandLine& line) {
  std::optional<std::string> what;
  line.value("WHAT", "", what, "resources, devices, jobs, pods or cgroups").required();
  line.parse({"rdmactl __complete jobs"});
  std::set<std::string> words;
  if (what == "resources") {
    for (const Resource resource : kResources) words.insert(key_of(resource));
  } else if (what == "devices") {
    words = device_names();
  } else {
    each_live_group({}, [&](const model::GroupReport& group) {
      if (what == "cgroups" && group.kind != model::GroupKind::run) words.insert(group.path);
      if (what == (group.job.is_pod() ? "pods" : "jobs")) words.insert({group.job.label(), group.job.alias});
    });
  }
  for (const std::string& word : words) {
    if (!word.empty()) print_line(word);
  }
  return 0;
}

}  // namespace rdmacg::cli
