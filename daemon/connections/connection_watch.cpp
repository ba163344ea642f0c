#include "daemon/connections/connection_watch.h"

#include <algorithm>

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

// Each reading takes a few firmware commands for each port.
constexpr Clock::duration kShortestPause = 100ms;
constexpr Clock::duration kUsualPause = 15s;
constexpr Clock::duration kPauseWithoutQps = 65s;  // DEVX QPs come without a word
// After a failed work request, a program may take this long to give up. One that ends cleanly does so at once.
constexpr auto kTimeToFail = 30s;
constexpr auto kTimeToLeave = 2s;
constexpr auto kRecentChanges = 5min;
constexpr std::size_t kMostClosed = 4096;

const Group& owner_of(const Group& group) {
  const Group* whole = group.job_group() != nullptr ? group.job_group() : group.container();
  return whole != nullptr ? *whole : group;
}

}  // namespace

std::string name_of_port(const std::pair<const Device*, unsigned>& port) {
  return fmt::format("{}/{}", port.first->name, port.second);
}

ConnectionWatch::ConnectionWatch(const GroupTree& tree, const DeviceList& devices, Recorder& recorder,
                                 std::function<std::vector<QpUser>()> users, Source::Callback take_news)
    : tree_(tree),
      devices_(devices),
      recorder_(recorder),
      users_(std::move(users)),
      take_news_(std::move(take_news)),
      timer_(Source::timer([this] { look(); })) {
  look_soon();
}

ConnectionLog& ConnectionWatch::log_of(const Group& group) { return logs_[owner_of(group).id]; }

model::Connections ConnectionWatch::report(const Group& group) const {
  const auto log = logs_.find(group.id);
  return log == logs_.end() ? model::Connections() : log->second.report();
}

void ConnectionWatch::note_own_end(const Group& group, const OwnEnd& end) {
  has_qps_ = true;
  new_ends_.emplace(owner_of(group).id, end);
  ConnectionLog& log = log_of(group);
  log.add_port(name_of_port({end.device, end.port}));
  log.report().addresses.empty() ? look_soon() : timer_.fire_within(kUsualPause);
}

void ConnectionWatch::note_closed(std::uint64_t context, QpUser user) {
  log_of(*tree_.by_id(user.group)).add_exit(context, user.exit.value_or(model::Exit()));
  if (closed_.size() < kMostClosed) closed_.push_back(std::move(user));
  look_soon();
}

void ConnectionWatch::note_port_event() {
  has_port_event_ = true;
  look_soon();
}

void ConnectionWatch::forget_qps() {
  for (auto& [id, log] : logs_) log.forget_qps();
}

void ConnectionWatch::look_soon() {
  is_wanted_ = true;
  if (!is_reading_) timer_.fire_within(std::max<Clock::duration>(next_look_ - Clock::now(), 0s));
}

// Any user can ask, so that alone gets one reading a second.
void ConnectionWatch::catch_up(Source::Callback done) {
  const bool has_news = !closed_.empty() || has_port_event_;
  if (!has_news && (!has_qps_ || Clock::now() < last_look_ + 1s))
    return is_reading_ && has_qps_ ? waiters_.add(std::move(done)) : done();
  waiters_.add(std::move(done));
  look_soon();
}

// Firmware that does not answer must not hold up the records.
bool ConnectionWatch::has_seen_end_of(const Group& group) const {
  return (is_reading_ && Clock::now() > last_look_ + 2s) || std::ranges::count(closed_, group.id, &QpUser::group) == 0;
}

bool ConnectionWatch::has_closed(pid_t pid) const { return std::ranges::count(closed_, pid, &QpUser::pid) != 0; }

void ConnectionWatch::look() {
  if (is_reading_) return;
  is_reading_ = true;
  is_wanted_ = false;
  const bool was_idle = !has_contexts_ && Clock::now() > last_look_ + kUsualPause;
  last_look_ = Clock::now();
  std::vector<QpUser> users = users_();
  has_contexts_ = !users.empty();
  std::erase_if(users, [](const QpUser& each) { return each.qps == 0; });
  has_qps_ = !users.empty();
  const std::size_t closed = closed_.size();
  std::map<const Device*, std::tuple<std::string, DeviceReading, bool>> wanted;
  for (const Device* device : devices_.listed()) {
    const bool is_used =
        std::ranges::count(users, device, &QpUser::device) + std::ranges::count(closed_, device, &QpUser::device) != 0;
    auto& [name, before, is_in_use] = wanted[device] = {device->name, readings_[device], is_used};
    before.has_stale_gids |= has_port_event_;
    if (!was_idle) continue;
    // What rose while no process had a device open is the kernel's own.
    for (auto& [number, port] : before.ports) port.health.errors.clear();
  }
  has_port_event_ = false;
  worker_.post(
      [wanted = std::move(wanted)] {
        Readings readings;
        const auto deadline = std::chrono::steady_clock::now() + 1s;
        for (const auto& [device, each] : wanted) {
          const auto& [name, before, is_in_use] = each;
          readings[device] = read_again(name, before, is_in_use, deadline);
        }
        return readings;
      },
      [this, users = std::move(users), closed](Readings readings) mutable {
        for (const QpUser& user : users) {
          if (const Group* group = tree_.by_id(user.group); group != nullptr && !has_closed(user.pid))
            log_of(*group).note_going_on(user.pid);
        }
        // One that has ended meanwhile may have caused what was read, or what the next reading will show.
        take_news_();
        users.insert(users.begin(), closed_.begin(), closed_.end());
        closed_.erase(closed_.begin(), closed_.begin() + static_cast<std::ptrdiff_t>(closed));
        // A job that keeps causing errors gets no more than a third of the worker's time, and of the firmware's.
        next_look_ = last_look_ + std::clamp<Clock::duration>(3 * (Clock::now() - last_look_), kShortestPause, 5s);
        take(std::move(readings), std::move(users));
        is_reading_ = false;
        timer_.set_enabled(false);
        if (has_qps_ || has_contexts_) timer_.fire_within(has_qps_ ? kUsualPause : kPauseWithoutQps);
        if (is_wanted_) look_soon();
        if (closed_.empty() && !has_port_event_) waiters_.release();
      });
}

ConnectionWatch::Jobs ConnectionWatch::jobs_of(const std::vector<QpUser>& users, const Device* device) const {
  Jobs jobs;
  for (const QpUser& user : users) {
    const Group* group = user.device == device ? tree_.by_id(user.group) : nullptr;
    if (group != nullptr) jobs[&owner_of(*group)].push_back(user);
  }
  return jobs;
}

void ConnectionWatch::take(Readings readings, std::vector<QpUser> users) {
  readings_ = std::move(readings);
  const WallTime now = wall_time();
  for (const auto& [log, end] : std::exchange(new_ends_, {})) {
    if (!logs_.contains(log) || !readings_.contains(end.device) || !readings_.at(end.device).ports.contains(end.port))
      continue;
    const PortReading& port = readings_.at(end.device).ports.at(end.port);
    if (!end.gid_index) logs_.at(log).add_own_address(fmt::format("LID {}", port.health.lid));
    if (end.gid_index && port.gids && port.gids->contains(*end.gid_index))
      logs_.at(log).add_own_address(host::gid_text(port.gids->at(*end.gid_index)));
  }
  for (const auto& [device, reading] : readings_) {
    const Jobs jobs = jobs_of(users, device);
    for (const auto& [number, port] : reading.ports) {
      note_port({device, number}, port, jobs);
      if (causes::has_failed_work(port.rises) && !blame_failed_qps({device, number}, reading, jobs))
        unclaimed_[{device, number}] = {now, port.rises, users};
    }
  }
  std::erase_if(unclaimed_, [&](const auto& entry) {
    return now - entry.second.time > kTimeToFail || blame_exits(entry.first, entry.second, users);
  });
}

void ConnectionWatch::note_port(Port port, const PortReading& reading, const Jobs& jobs) {
  if (reading.changes.empty() && reading.lost_gids.empty() && reading.rises.empty()) return;
  for (const auto& [job, users] : jobs) {
    ConnectionLog& log = logs_[job->id];
    log.add_rises(name_of_port(port), reading.rises);
    if (!log.may_use(name_of_port(port))) continue;
    for (const auto& [kind, what] : reading.changes) log.add_change({wall_time(), name_of_port(port), what, kind});
    for (const auto& [index, address] : reading.lost_gids) {
      if (std::ranges::count(log.report().addresses, address) != 0)
        log.add_change({wall_time(), name_of_port(port), fmt::format("lost GID index {} ({})", index, address),
                        model::PortChange::Kind::gid});
    }
    if (reading.has_gone_down) record(users.front(), port, {.has_gone_down = true});
  }
}

// One event for each job. Returns whether there was any.
bool ConnectionWatch::blame_failed_qps(Port port, const DeviceReading& reading, const Jobs& jobs) {
  constexpr std::size_t kMostTried = 64;
  bool has_blamed = false;
  for (const auto& [job, users] : jobs) {
    std::size_t tried = 0;
    bool is_told = false;
    for (const FailedQp& qp : reading.failed_qps) {
      const auto user = std::ranges::find(users, qp.pid, &QpUser::pid);
      if (qp.port != port.second || user == users.end() || ++tried > kMostTried) continue;
      std::vector<std::string> peers = logs_[job->id].take_failed(name_of_port(port), qp);
      if (peers.empty() || std::exchange(is_told, true)) continue;
      record(*user, port, {.rises = reading.ports.at(port.second).rises, .qp = qp.number, .peers = std::move(peers)});
      has_blamed = true;
    }
  }
  return has_blamed;
}

// A job that goes on, or ends well beside others, is only told that the counter rose.
bool ConnectionWatch::blame_exits(Port port, const Unclaimed& failure, const std::vector<QpUser>& users) {
  const Jobs present = jobs_of(failure.users, port.first);
  bool has_blamed = false;
  for (const auto& [job, own] : jobs_of(users, port.first)) {
    const auto has_failed = [](const QpUser& user) { return user.exit && !user.exit->is_clean(); };
    const auto has_left = [&](const QpUser& user) {
      return user.exit && user.exit->time < failure.time + kTimeToLeave;
    };
    auto user = std::ranges::find_if(own, has_failed);
    if (user == own.end() && present.size() == 1) user = std::ranges::find_if(own, has_left);
    if (user == own.end() || !present.contains(job)) continue;
    std::vector<Holding> others;
    for (const auto& [other, theirs] : present) {
      for (const QpUser& each : other == job ? std::vector<QpUser>() : theirs)
        others.push_back({std::max<Count>(each.qps, 1), holder_in(*other, each.uid, each.pid, each.command)});
    }
    record(*user, port, {.rises = failure.rises, .peers = logs_[job->id].likely_peers(user->pid)}, std::move(others));
    has_blamed = true;
  }
  return has_blamed;
}

void ConnectionWatch::record(const QpUser& user, Port port, causes::Transport transport, std::vector<Holding> others) {
  const Group& group = *tree_.by_id(user.group);
  const WallTime now = wall_time();
  transport.port = port.second;
  for (const model::PortChange& change : log_of(group).report().port_changes) {
    if (change.port == name_of_port(port) && now - change.time < kRecentChanges) transport.changes.push_back(change);
  }
  recorder_.find_cause({.pid = user.pid,
                        .uid = user.uid,
                        .command = user.command,
                        .group = group.id,
                        .workload = group.workload().id,
                        .cgroup = group.path,
                        .job = group.job_name(),
                        .device = port.first,
                        .resource = Resource::qp,
                        .attempt = {{static_cast<__u8>(Verb::transfer)}},
                        .transport = std::move(transport),
                        .others = std::move(others),
                        .age = user.exit ? now - std::min(now, user.exit->time) : 0us,
                        .snapshot = Snapshot()},
                       group);
}

}  // namespace rdmacg::daemon
