#include "kubernetes/agent/failures.h"

#include <simdjson.h>

#include <thread>

#include "causes/findings.h"
#include "cli/common/client.h"
#include "cli/why/choice.h"
#include "kubernetes/agent/log.h"
#include "model/slurm_step.h"

namespace rdmacg::agent {
namespace {

// Whoever can read a namespace's Events must not learn of other tenants, or of the kernel's log.
Notice notice_of(model::Event event) {
  event.kernel_log.clear();
  if (event.holders) {
    for (model::Holder& holder : *event.holders) {
      if (holder.identity && holder.identity->job != event.job.label()) holder.identity.reset();
    }
  }
  const cli::Explanation explanation = cli::explain(event, {.is_for_root = false});
  // On one line, only its end shows where something to paste ends.
  std::vector<std::string> advice = explanation.advice;
  std::stable_partition(advice.begin(), advice.end(), [](const std::string& line) { return line.ends_with('.'); });
  const std::string what = model::is_refusal(event)
                               ? fmt::format("failed to create {} on {}", key_of(event.resource), event.device)
                               : event.message;
  return {event.job,
          model::is_refusal(event) ? "RdmaRefused" : "RdmaFailed",
          model::cause_key(event) + event.finding,
          fmt::format("{} {}. {} {}", event.command, what, explanation.cause, join(advice, " ")),
          event.id,
          event.total,
          event.last_time,
          cli::may_be_overcome(event)};
}

}  // namespace

void follow_failures(EventPoster& events, const std::function<void()>& on_connected) {
  using namespace std::chrono_literals;
  Trouble trouble("rdmacgd answers again");
  for (;; std::this_thread::sleep_for(1s)) {
    try {
      bool is_first = true;
      // What happened while either of us was away is posted too.
      const Json parameters{{"since", format_time(wall_time() - 10min)}, {"limit", 200}};
      cli::call("ListEvents", parameters, cli::Replies::endless, [&](const model::JsonView& reply) {
        if (std::exchange(is_first, false)) on_connected();
        trouble.clear();
        for (const model::JsonView each : simdjson::dom::array(reply["events"])) {
          auto event = model::tree_of(each).get<model::Event>();
          if (contains(event.job.id, "/") && !causes::is_harmless(event)) events.add(notice_of(std::move(event)));
        }
      });
    } catch (const cli::NoDaemon&) {
      trouble.note("rdmacgd does not answer; limits go on holding, and it gets new labels when it is back");
    } catch (const std::exception& error) {
      trouble.note(error.what());
    }
  }
}

}  // namespace rdmacg::agent
