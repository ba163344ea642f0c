#include "daemon/events/recorder.h"

#include <set>

#include "daemon/events/journal.h"
#include "daemon/io/log.h"
#include "host/kernel_objects.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

struct Census {
  Count in_use = 0;
  std::vector<Holding> holdings;  // only if the table is full, and the meter cannot see every process
};

// The kernel's resource tracker also sees processes that no meter does.
Result<Census> take_census(const host::Hierarchy& hierarchy, const Failure& failure) {
  const Result<Count> in_use = host::count_in_use(failure.device, failure.resource);
  if (!in_use) return tl::make_unexpected(in_use.error());
  Census census{*in_use};
  if (failure.witness || !is_table_full(*in_use, failure.table_size.value())) return census;
  return host::count_by_process(failure.device, failure.resource).map([&](const std::map<pid_t, Count>& counts) {
    for (const auto& [pid, count] : counts) {
      const auto process = host::Process::open(pid);
      if (!process) continue;
      const std::string cgroup = hierarchy.path_of(*process).value_or("/");
      census.holdings.push_back({count, {cgroup, "", process->uid(), pid, process->command(), false}, pid});
    }
    return census;
  });
}

void add_census(Evidence& evidence, const Census& census) {
  evidence.table_use = census.in_use;
  std::set<pid_t> metered;
  for (const Holding& holding : evidence.holdings) metered.insert(holding.opener);
  for (const Holding& holding : census.holdings) {
    if (!metered.contains(holding.opener)) evidence.holdings.push_back(holding);
  }
}

}  // namespace

Recorder::Recorder(const host::Hierarchy& hierarchy, store::History& history, Worker& worker)
    : hierarchy_(hierarchy),
      worker_(worker),
      log_(wall_time, {.store = [&history](const model::Event& event) { history.put(event); },
                       .announce =
                           [this](const model::Event& event) {
                             write_to_journal(event);
                             std::erase_if(followers_, [&](const Follower& each) { return !each.tell(event); });
                           }}),
      timer_(Source::timer([this] {
        if (const auto next = log_.tick()) timer_.fire_within(*next);
      })) {}

Recorder::~Recorder() { log_.announce_all(); }

void Recorder::tick_soon() { timer_.fire_within(std::chrono::seconds(1)); }

bool Recorder::record_repeat(const Failure& failure) {
  tick_soon();
  return log_.add_repeat(failure);
}

void Recorder::record(Failure failure, std::vector<Holding> holdings) {
  Evidence evidence{.holdings = std::move(holdings)};
  if (failure.witness) {
    evidence.locked_memory = failure.witness->locked_memory;
  } else if (const auto process = failure.age == 0us ? host::Process::open(failure.pid) : tl::make_unexpected("")) {
    failure.command = process->command();
    if (!failure.breach) evidence.locked_memory = process->locked_memory();
  }
  model::Event event = diagnose(failure, evidence);
  const bool may_learn_more = event.cause == model::Cause::error && may_be_full_table(failure);
  const std::int64_t id = log_.add(failure, std::move(event));
  if (may_learn_more) inquire_about_table({id, std::move(failure)}, std::move(evidence));
  tick_soon();
}

void Recorder::inquire_about_table(Case unexplained, Evidence evidence) {
  const std::pair table{unexplained.failure.device, unexplained.failure.resource};
  Inquiry& inquiry = inquiries_[table];
  inquiry.evidence = {.holdings = std::move(evidence.holdings)};
  inquiry.cases.push_back(std::move(unexplained));
  if (inquiry.cases.size() > 1) return;
  worker_.post(
      [hierarchy = hierarchy_, failure = inquiry.cases.front().failure] { return take_census(hierarchy, failure); },
      [this, table](const Result<Census>& census) {
        Inquiry answered = std::move(inquiries_.extract(table).mapped());
        if (!census) return log(LOG_WARNING, census.error());
        add_census(answered.evidence, *census);
        for (const Case& each : answered.cases) {
          model::Event event = diagnose(each.failure, answered.evidence);
          if (event.cause != model::Cause::error) log_.amend(each.id, std::move(event));
        }
      });
}

void Recorder::when_stored(Source::Callback callback) {
  const auto store = [this, callback = std::move(callback)](bool /*unused*/) {
    log_.store_all();
    callback();
  };
  // The worker answers in order, so this comes after every inquiry so far.
  inquiries_.empty() ? store(true) : worker_.post([] { return true; }, store);
}

void Recorder::follow(Follower follower) {
  log_.announce_all();
  std::erase_if(followers_, [](const Follower& each) { return !each.is_there(); });
  followers_.push_back(std::move(follower));
}

}  // namespace rdmacg::daemon
