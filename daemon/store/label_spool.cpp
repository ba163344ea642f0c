#include "daemon/store/label_spool.h"

#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/io/log.h"
#include "policy/labels.h"

namespace rdmacg::store {

std::vector<model::LabelChange> take_spooled_labels(const std::string& runtime_dir, const std::string& job) {
  const std::string folder = fmt::format("{}/{}", runtime_dir, model::kLabelSpool);
  std::vector<model::LabelChange> changes;
  for (const std::string& name : job.empty() ? list_folder(folder) : std::vector{model::spool_name(job)}) {
    const std::string path = fmt::format("{}/{}", folder, name);
    const std::string text = read_file(path).value_or("");
    unlink(path.c_str());
    for (const std::string_view line : split(text, "\n")) {
      try {
        changes.push_back(policy::checked(Json::parse(line).get<model::LabelChange>()).value());
      } catch (const std::exception&) {
        daemon::log(LOG_WARNING, from_bytes(path) + " has a damaged line, so that job may lack labels");
      }
    }
  }
  return changes;
}

}  // namespace rdmacg::store
