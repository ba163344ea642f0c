#include "daemon/core/recovery.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <filesystem>

#include "protocol/lifeline.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

std::string normal_form(const std::string& folder) { return (std::filesystem::path(folder) / "").lexically_normal(); }

bool carries(const host::OpenContext& context, std::uint64_t id) { return std::ranges::count(context.tags, id) != 0; }

// The old daemon took its lifelines with it, so borrow the context to make a new one.
Fd borrow_lifeline(pid_t pid, const host::OpenContext& context, std::uint32_t driver_id) {
  Fd copy = host::copy_descriptor(pid, context.fd);
  if (!copy) return {};
  if (const auto file = host::identify(copy.get(), ""); !file || file->character_device != context.device) {
    close_without_waiting(std::move(copy));
    return {};
  }
  return Fd(make_lifeline(driver_id, [&](void* command) { return ioctl(copy.get(), RDMA_VERBS_IOCTL, command); }));
}

}  // namespace

Recovery::Recovery(const std::string& runtime_dir, const host::Devices& devices, GroupTree& tree, StateLog& state,
                   Accounts& accounts, Worker& scout)
    : runtime_dirs_{normal_form(runtime_dir), normal_form(std::filesystem::canonical(runtime_dir))},
      devices_(devices),
      tree_(tree),
      state_(state),
      accounts_(accounts),
      scout_(scout),
      timer_(Source::timer([this] { start(); })),
      patience_(Source::timer([this] { release_waiters(); })),
      next_check_(Source::timer([this] { check_unwatched(); })) {}

void Recovery::run_now() {
  std::set<std::uint64_t> saved;
  for (const auto& [id, opener] : state_.accounts()) saved.insert(id);
  apply(host::survey_processes(devices_.numbers(), saved), saved);
}

void Recovery::job_gave_up() {
  wanted_ = true;
  schedule();
}

void Recovery::schedule() { timer_.fire_within(std::max<Clock::duration>(not_before_ - Clock::now(), 0s)); }

// No lifeline can be made for a context that only a mapping keeps, and exec ends it without ending
// its holder. The holder loses the page then too, which is cheap to notice.
void Recovery::check_unwatched() {
  std::erase_if(unwatched_, [&](const auto& entry) {
    const auto account = accounts_.all().find(entry.first);
    if (account == accounts_.all().end() || account->second.lifeline || account->second.holder == 0) return true;
    const auto holder = host::Process::open(account->second.holder);
    const auto page = holder ? host::identify(holder->folder(), entry.second) : std::nullopt;
    if (page && page->inode == entry.first) return false;
    accounts_.doubt(account->second);
    return true;
  });
  if (!unwatched_.empty()) next_check_.fire_within(1s);
}

void Recovery::when_settled(Source::Callback callback) {
  check_unwatched();
  if (!running_ && !is_due()) return callback();
  waiters_.push_back(std::move(callback));
  patience_.fire_within(2s);
  schedule();
}

void Recovery::when_surveyed(std::function<void(const host::Survey&)> callback) {
  readers_.push_back(std::move(callback));
  job_gave_up();
}

void Recovery::release_waiters() {
  patience_.set_enabled(false);
  for (const Source::Callback& waiter : std::exchange(waiters_, {})) waiter();
}

void Recovery::start() {
  if (running_) return;
  if (!is_due()) return release_waiters();
  running_ = true;
  wanted_ = false;
  std::set<std::uint64_t> doubtful = accounts_.orphans();
  for (const auto& [id, account] : accounts_.all()) {
    if (account.holder == 0 && !account.lifeline) doubtful.insert(id);
  }
  scout_.post(
      [numbers = devices_.numbers(), doubtful] { return host::survey_processes(numbers, doubtful); },
      [this, doubtful, began = Clock::now(), readers = std::exchange(readers_, {})](const host::Survey& survey) {
        running_ = false;
        // Any user can ask for a survey, so they get a fraction of a core between them.
        not_before_ = Clock::now() + std::clamp<Clock::duration>(2 * (Clock::now() - began), 10ms, 5s);
        apply(survey, doubtful);
        for (const auto& reader : readers) reader(survey);
        is_due() ? schedule() : release_waiters();
      });
}

void Recovery::adopt(const host::Survey& survey, const host::Holding& holding, std::uint64_t id,
                     const std::string& location) {
  const bool saved = state_.accounts().contains(id);
  auto context = std::ranges::find_if(holding.contexts, [&](const auto& each) { return carries(each, id); });
  const bool has_untagged = std::ranges::any_of(holding.contexts, [](const auto& each) { return each.tags.empty(); });
  if (!saved && !survey.alive.contains(id) && !has_untagged) return;

  const auto process = host::Process::open(holding.pid);
  auto page =
      process.and_then([&](const host::Process& holder) { return host::MappedPage::open(holder, location, id); });
  if (!page ||
      (!saved && ((*page)->ended != 0 || !runtime_dirs_.contains(normal_form(host::copy_text((*page)->runtime_dir))))))
    return;
  if ((*page)->tagged == 0) context = std::ranges::find(holding.contexts, (*page)->context_fd, &host::OpenContext::fd);
  const bool is_open = context != holding.contexts.end();
  // A false number charges the job on a device that it could have opened as well.
  const dev_t device = is_open ? context->device : (*page)->device;
  if (!saved && !is_open && !(survey.alive.contains(id) && devices_.numbers().contains(device))) return;

  const auto account = accounts_.adopt(*process, holding.uid, id, std::move(*page), device);
  if (!account) return;
  if (!is_open && !survey.alive.contains(id)) return accounts_.end_soon(id);  // adopted only for its peaks
  if (Fd lifeline = is_open ? borrow_lifeline(holding.pid, *context, (*account)->page->driver_id) : Fd()) {
    accounts_.set_lifeline(**account, std::move(lifeline));
  }
}

void Recovery::apply(const host::Survey& survey, const std::set<std::uint64_t>& doubtful) {
  auto& known = accounts_.all();
  std::set<std::uint64_t> rehomed;  // their new holder may have ended too by now
  // Processes that have the context itself go first: only they can lend a lifeline.
  for (const bool with_context : {true, false}) {
    for (const host::Holding& holding : survey.holdings) {
      std::set<std::uint64_t> tags;
      for (const host::OpenContext& context : holding.contexts) tags.insert(context.tags.begin(), context.tags.end());
      for (const auto& [id, location] : holding.pages) {
        if (tags.contains(id) == with_context && !known.contains(id)) adopt(survey, holding, id, location);
      }
      if (!with_context) {
        for (const auto& [id, location] : holding.pages) tags.insert(id);
      }
      for (const std::uint64_t id : tags) {
        const auto account = known.find(id);
        if (account == known.end() || account->second.holder != 0) continue;
        accounts_.set_holder(account->second, holding.pid);
        rehomed.insert(id);
      }
    }
  }

  for (const std::uint64_t id : doubtful) {
    const auto account = known.find(id);
    if (account == known.end()) {
      if (state_.accounts().contains(id)) state_.ended(id);
    } else if (!survey.alive.contains(id) && (account->second.page->tagged != 0 || account->second.holder == 0)) {
      accounts_.end_soon(id);
    } else if (!rehomed.contains(id)) {
      accounts_.stop_doubting(id);
    }
  }
  accounts_.collect();
  for (const host::Holding& holding : survey.holdings) {
    for (const auto& [id, location] : holding.pages) {
      const auto account = known.find(id);
      if (account != known.end() && !account->second.lifeline && account->second.holder == holding.pid)
        unwatched_[id] = location;
    }
  }
  if (!unwatched_.empty()) next_check_.fire_within(1s);
  // Jobs that went on without us may hold more than they were granted.
  for (auto& [device, budget] : tree_.root().budgets) budget.find_overdrafts();
}

}  // namespace rdmacg::daemon
