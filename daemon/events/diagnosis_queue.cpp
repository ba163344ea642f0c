#include "daemon/events/diagnosis_queue.h"

#include <algorithm>
#include <cstring>

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

// A process that spins costs this many diagnoses in this time at most, for each kind and errno.
constexpr std::size_t kMostVariants = 16;
constexpr auto kFindingLasts = 1s;
// With this many of those, a user's further failures are taken together across the processes and cgroups of
// each workload.
constexpr std::size_t kMostKeysOfUser = 256;

// The ranks of a job fail together, and share one count of the node.
constexpr auto kCountLasts = 100ms;

void see_process(Failure& failure) {
  const auto process = failure.snapshot ? tl::make_unexpected("") : host::Process::open(failure.pid);
  if (!process) return;
  failure.command = process->command();
  failure.snapshot = {process->locked_memory(), failure.error == EMFILE ? process->descriptors() : host::ProcessLimit(),
                      0, host::network_of(failure.pid)};
}

std::optional<Evidence::Network> network_of(const Failure& failure, std::uint64_t network) {
  if (network == host::network_of(getpid())) return std::nullopt;
  if (verb_of(failure) != Verb::modify_qp && verb_of(failure) != Verb::create_ah) return Evidence::Network();
  const bool has_ended = host::network_of(failure.pid) != network;
  return Evidence::Network{host::addresses_seen_by(has_ended ? getpid() : failure.pid), has_ended};
}

// Without the processes that can have had no part in a failure of that age.
std::shared_ptr<const DeviceCount> as_it_was(std::shared_ptr<const DeviceCount> count, Clock::duration age) {
  const auto is_later = [&, then = wall_time() - age](const MeteredProcess& each) {
    return age > kHoldersLast || each.since > then;
  };
  if (age <= kCountLasts || std::ranges::none_of(count->processes, is_later)) return count;
  auto earlier = std::make_shared<DeviceCount>(*count);
  std::erase_if(earlier->processes, is_later);
  return earlier;
}

}  // namespace

DiagnosisQueue::Cases& DiagnosisQueue::cases_like(const Failure& failure) {
  const Clock::time_point now = Clock::now();
  const auto is_over = [&](const auto& each) { return each->expires <= now; };
  if (now >= next_tidy_) {
    next_tidy_ = now + kFindingLasts;
    std::erase_if(cases_, [&](const auto& entry) { return std::ranges::all_of(entry.second, is_over); });
    std::erase_if(lacking_doorbells_, [&](const auto& entry) { return now - entry.second > 1min; });
    per_user_.clear();
    for (const auto& [key, cases] : cases_) ++per_user_[std::get<0>(key)];
  }
  Key key{failure.uid,        failure.pid,      failure.group,
          failure.device->id, failure.resource, static_cast<std::uint8_t>(failure.error)};
  if (!cases_.contains(key) && ++per_user_[failure.uid] > kMostKeysOfUser) {
    std::get<1>(key) = 0;
    std::get<2>(key) = failure.workload;
  }
  Cases& similar = cases_[key];
  std::erase_if(similar, is_over);
  return similar;
}

bool DiagnosisQueue::add_repeat(const Cases& similar, const Failure& failure) {
  auto same = std::ranges::find_if(similar, [&](const auto& each) {
    return std::memcmp(&each->failure.attempt.arguments, &failure.attempt.arguments, sizeof(VerbArguments)) == 0 &&
           each->failure.transport.has_gone_down == failure.transport.has_gone_down;
  });
  if (same == similar.end() && similar.size() < kMostVariants) return false;
  Case& known = same == similar.end() ? *similar.back() : **same;
  if (known.finding) return log_.add_repeat(failure, *known.finding);
  known.failure.occurrences += failure.occurrences;
  known.failure.receipts.insert(known.failure.receipts.end(), failure.receipts.begin(), failure.receipts.end());
  const Clock::time_point before = std::exchange(known.last, Clock::now() - failure.age);
  known.failure.span += std::chrono::duration_cast<std::chrono::microseconds>(std::max(known.last, before) - before);
  return true;
}

std::shared_ptr<const DeviceCount> DiagnosisQueue::count_of(const Device& device) {
  if (!count_) return nullptr;
  if (Clock::now() - counted_ > kCountLasts || !latest_count_.contains(device.id)) {
    latest_count_ = count_();
    counted_ = Clock::now();
  }
  return latest_count_.at(device.id);
}

// A shim waits for this, so its process and its objects are still there.
void DiagnosisQueue::add(Failure failure, const Group& group) {
  Cases& similar = cases_like(failure);
  if (failure.replays == 0 && add_repeat(similar, failure)) return;
  see_process(failure);
  const auto made = std::make_shared<Case>(Case{.evidence = {place_of(group)}, .last = Clock::now() - failure.age});
  if (!is_outside_uverbs(verb_of(failure))) made->count = count_of(*failure.device);
  made->evidence.lacks_doorbell = lacking_doorbells_.contains(failure.pid);
  if (failure.resource == Resource::uar) lacking_doorbells_[failure.pid] = Clock::now();
  made->failure = std::move(failure);
  if (made->failure.replays == 0) similar.push_back(made);
  waiting_.push_back(made);
  if (running_.empty()) start_.fire_within({});
}

void DiagnosisQueue::start() {
  if (!running_.empty() || waiting_.empty()) return;
  running_ = std::exchange(waiting_, {});
  std::map<std::shared_ptr<const DeviceCount>, Cases> by_count;
  std::map<std::pair<std::string, unsigned>, Cases> by_port;
  for (const auto& each : running_) {
    const Failure& failure = each->failure;
    if (verb_of(failure) == Verb::open_node) each->evidence.node = host::access_to(node_of(failure));
    if (const std::uint64_t network = failure.snapshot.value_or(Snapshot()).network; network != 0) {
      tables_.worker().post(
          [failure, network] { return network_of(failure, network); },
          [each = each](std::optional<Evidence::Network> read) { each->evidence.network = std::move(read); });
    }
    // No table has a part in these.
    if (is_outside_uverbs(verb_of(failure))) continue;
    by_count[as_it_was(each->count ? each->count : count_of(*failure.device), failure.age)].push_back(each);
    if (const auto port = causes::Request(failure.attempt.arguments, failure.resource)[Field::port]) {
      by_port[{failure.device->name, *port % 256}].push_back(each);
    }
  }
  latest_count_.clear();
  for (const auto& [count, cases] : by_count) {
    tables_.count(count, [cases = cases](const model::DeviceUse& use) {
      for (const auto& each : cases) each->evidence.device = use;
    });
  }
  for (const auto& [port, cases] : by_port) {
    tables_.worker().post([port = port] { return host::read_port(port.first, port.second); },
                          [cases = cases](const std::optional<host::Port>& read) {
                            for (const auto& each : cases) each->evidence.port = read;
                          });
  }
  tables_.worker().when_done([this, waiters = std::exchange(waiters_, {})] {
    for (const auto& each : std::exchange(running_, {})) conclude(*each);
    on_logged_();
    for (const Source::Callback& waiter : waiters) waiter();
    if (waiting_.empty()) {
      for (const Source::Callback& waiter : std::exchange(waiters_, {})) waiter();
    }
    start();
  });
}

void DiagnosisQueue::conclude(Case& each) {
  Failure& failure = each.failure;
  each.evidence.kernel_log = kernel_log_.lines_about(*failure.device, devices_, each.last);
  failure.age = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - each.last);
  auto [event, proof] = diagnose(failure, std::exchange(each.evidence, {}));
  if (event.table) tables_.note_refusal(*failure.device, event.table->first, event.table->second.used, proof);
  each.count.reset();
  each.finding = event.finding;
  each.expires = Clock::now() + kFindingLasts;
  if (!log_.add_repeat(failure, event.finding)) log_.add(failure, std::move(event));
  failure.receipts.clear();
}

void DiagnosisQueue::when_done(Source::Callback callback) {
  running_.empty() && waiting_.empty() ? callback() : waiters_.push_back(std::move(callback));
}

void DiagnosisQueue::finish_now() {
  for (const Cases& cases : {std::exchange(running_, {}), std::exchange(waiting_, {})}) {
    for (const auto& each : cases) {
      if (each->evidence.device.name.empty()) {
        each->evidence.device = device_use(each->count ? *each->count : DeviceCount{*each->failure.device}, {});
      }
      conclude(*each);
    }
  }
}

}  // namespace rdmacg::daemon
