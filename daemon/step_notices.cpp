#include "daemon/step_notices.h"

#include <fcntl.h>

#include "base/fd.h"
#include "model/slurm_step.h"

namespace rdmacg::daemon {
namespace {

// It never waits. A notice that is lost comes again with the next repeat, and the step's end tells the rest.
void notify_step(const std::string& runtime_dir, const model::Event& event) {
  const std::string_view step = model::step_of(event.cgroup);
  if (!model::is_refusal(event) || event.job.id.empty() || step.empty()) return;
  const std::string path = fmt::format("{}/{}/{}.{}", runtime_dir, model::kStepFolder, event.job.id, step);
  const Fd fifo(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  const std::string line = model::cause_key(event) + "\n";
  if (fifo) std::ignore = write(fifo.get(), line.data(), line.size());
}

}  // namespace

Recorder::Follower step_notices(std::string runtime_dir) {
  return {[] { return true; },
          [runtime_dir = std::move(runtime_dir)](const model::Event& event) {
            notify_step(runtime_dir, event);
            return true;
          }};
}

}  // namespace rdmacg::daemon
