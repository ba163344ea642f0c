#include "daemon/meters/shim/recovery.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <filesystem>

#include "protocol/close_notifier.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

std::string normal_form(const std::string& folder) { return (std::filesystem::path(folder) / "").lexically_normal(); }

bool carries(const OpenContext& context, std::uint64_t id) { return std::ranges::count(context.tags, id) != 0; }

std::set<std::uint64_t> tags_of(const ScannedProcess& process) {
  std::set<std::uint64_t> tags;
  for (const OpenContext& context : process.contexts) tags.insert(context.tags.begin(), context.tags.end());
  return tags;
}

// The old daemon took its close notifiers with it, so borrow the context to make a new one.
void borrow_close_notifier(Accounts& accounts, Account& account, pid_t pid, const OpenContext& context) {
  Fd copy = host::copy_descriptor(pid, context.fd);
  if (!copy) return;
  if (const auto file = host::identify(copy.get(), ""); !file || file->character_device != context.device) {
    return close_without_waiting(std::move(copy));
  }
  const auto send = [&](void* command) { return ioctl(copy.get(), RDMA_VERBS_IOCTL, command); };
  if (Fd close_notifier(make_close_notifier(account.page->driver_id, send)); close_notifier) {
    accounts.set_close_notifier(account, std::move(close_notifier));
  }
}

}  // namespace

Recovery::Recovery(const std::string& runtime_dir, const DeviceList& devices, Budgets& budgets, Accounts& accounts,
                   Worker& worker, Heartbeat& heartbeat)
    : runtime_dirs_{normal_form(runtime_dir), normal_form(std::filesystem::canonical(runtime_dir))},
      devices_(devices),
      budgets_(budgets),
      accounts_(accounts),
      worker_(worker),
      heartbeat_(heartbeat),
      timer_(Source::timer([this] { start(); })),
      next_check_(Source::timer([this] { check_unwatched(); })) {}

void Recovery::adopt_running_jobs(const Saved& saved) {
  std::set<std::uint64_t> ids;
  for (const auto& [id, account] : saved) ids.insert(id);
  apply(scan_processes(devices_.numbers(), ids, [&] { heartbeat_.beat(); }), ids, saved);
}

void Recovery::scan_soon() {
  wanted_ = true;
  schedule();
}

void Recovery::look_for_orphans() {
  if (!running_ && is_due()) schedule();
}

void Recovery::schedule() { timer_.fire_within(std::max<Clock::duration>(not_before_ - Clock::now(), 0s)); }

// No close notifier can be made for a context that only a mapping keeps, and exec ends it without ending
// its holder. The holder loses the page then too, which is cheap to notice.
void Recovery::check_unwatched() {
  std::erase_if(unwatched_, [&](const auto& entry) {
    Account* account = accounts_.by_id(entry.first);
    if (account == nullptr || account->close_notifier || account->holder == 0) return true;
    const auto holder = host::Process::open(account->holder);
    const auto page = holder ? host::identify(holder->folder(), entry.second) : std::nullopt;
    if (page && page->inode == entry.first) return false;
    accounts_.make_orphan(*account);
    return true;
  });
  if (!unwatched_.empty()) next_check_.fire_within(1s);
  look_for_orphans();
}

void Recovery::when_settled(Source::Callback callback) {
  check_unwatched();
  running_ || is_due() ? waiters_.add(std::move(callback)) : callback();
}

void Recovery::when_scanned(Reader reader) {
  readers_.push_back(std::move(reader));
  scan_soon();
}

void Recovery::scan_only(std::set<pid_t> pids, Reader reader) {
  worker_.post([pids = std::move(pids), numbers = devices_.numbers()] { return daemon::scan_only(pids, numbers); },
               [this, reader = std::move(reader)](const ProcessScan& scan) {
                 apply(scan, {}, {});
                 reader(scan);
               });
}

void Recovery::start() {
  if (running_) return;
  if (!is_due()) return waiters_.release();
  running_ = true;
  wanted_ = false;
  std::set<std::uint64_t> asked = accounts_.orphans();
  for (const auto& [id, account] : accounts_.all()) {
    if (account.holder == 0 && !account.close_notifier) asked.insert(id);
  }
  worker_.post([numbers = devices_.numbers(), asked] { return scan_processes(numbers, asked); },
               [this, asked, began = Clock::now(), readers = std::exchange(readers_, {})](const ProcessScan& scan) {
                 running_ = false;
                 // Any user can cause a scan, so scans get at most a third of a core.
                 not_before_ = Clock::now() + std::clamp<Clock::duration>(2 * (Clock::now() - began), 10ms, 5s);
                 apply(scan, asked, {});
                 for (const Reader& reader : readers) reader(scan);
                 is_due() ? schedule() : waiters_.release();
               });
}

void Recovery::adopt(const ProcessScan& scan, const ScannedProcess& process, std::uint64_t id,
                     const store::SavedAccount* saved) {
  const auto& contexts = process.contexts;
  const bool is_alive = scan.alive.contains(id);
  if (saved == nullptr && !is_alive &&
      std::ranges::none_of(contexts, [](const auto& each) { return each.tags.empty(); }))
    return;

  const auto holder = host::Process::open(process.pid);
  if (!holder) return;
  auto page = MappedPage::open(*holder, process.pages.at(id), id);
  if (!page) return;
  // Outside a run, the kernel meter has it. There is another scan if that goes.
  if (saved == nullptr && budgets_.part() == Budgets::Part::runs && (*page)->run_chain[0] == '\0') return;
  const auto context = (*page)->tagged == 0
                           ? std::ranges::find(contexts, (*page)->context_fd, &OpenContext::fd)
                           : std::ranges::find_if(contexts, [&](const auto& each) { return carries(each, id); });
  const bool is_open = context != contexts.end();

  Account* account = nullptr;
  if (saved != nullptr) {
    account = &accounts_.restore(*saved, std::move(*page), process.pid);
  } else if ((is_open || is_alive) && (*page)->ended == 0 &&
             runtime_dirs_.contains(normal_form(copy_text((*page)->runtime_dir)))) {
    // A page can lie about its device, but only to charge the job on one that it could have opened as well.
    const dev_t device = is_open ? context->device : (*page)->device;
    if (!devices_.numbers().contains(device)) return;
    account = accounts_.adopt(*holder, process.uid, id, std::move(*page), device).value_or(nullptr);
  }
  if (account == nullptr) return;
  accounts_.found_page_of(*account);
  if (is_open) borrow_close_notifier(accounts_, *account, process.pid, *context);
  if (!is_open && !is_alive) accounts_.end_soon(id);  // adopted only for its peaks
}

// The context was passed to this process, and its page ended with the opener.
void Recovery::restore_without_page(const ScannedProcess& process, const OpenContext& context,
                                    const store::SavedAccount& saved) {
  auto page = MappedPage::make_blank();
  if (!page || !saved.last_counts) return;
  (*page)->tagged = 1;
  (*page)->driver_id = saved.last_counts->driver_id;
  getentropy(&(*page)->secret, sizeof(*page)->secret);  // nobody has the page, so nobody may speak for it
  for (const Resource resource : kResources) {
    Counter& counter = (*page)->counters.of[resource];
    counter.used = counter.held = counter.high = saved.last_counts->held[resource];
  }
  borrow_close_notifier(accounts_, accounts_.restore(saved, std::move(*page), process.pid), process.pid, context);
}

void Recovery::adopt_pages(const ProcessScan& scan, const Saved& saved) {
  const auto saved_record = [&](std::uint64_t id) {
    return saved.contains(id) && accounts_.can_restore(saved.at(id)) ? &saved.at(id) : nullptr;
  };
  // Processes that have the context itself go first: only they can lend a close notifier.
  for (const bool with_context : {true, false}) {
    for (const ScannedProcess& process : scan.processes) {
      heartbeat_.beat();
      for (const auto& [id, location] : process.pages) {
        if (accounts_.by_id(id) != nullptr) continue;
        const auto has_it = [&, id = id](const OpenContext& each) { return carries(each, id); };
        if (std::ranges::any_of(process.contexts, has_it) == with_context) adopt(scan, process, id, saved_record(id));
      }
    }
  }
  for (const ScannedProcess& process : scan.processes) {
    for (const OpenContext& context : process.contexts) {
      for (const std::uint64_t id : context.tags) {
        if (saved_record(id) != nullptr && accounts_.by_id(id) == nullptr)
          restore_without_page(process, context, saved.at(id));
      }
    }
  }
}

// Gives a holder to each account that has none, and returns those accounts.
std::set<std::uint64_t> Recovery::find_holders(const ProcessScan& scan) {
  std::set<std::uint64_t> found;
  const auto offer = [&](std::uint64_t id, const ScannedProcess& process) {
    Account* account = accounts_.by_id(id);
    if (account == nullptr || account->holder != 0) return;
    accounts_.set_holder(*account, process.pid);
    if (process.pages.contains(id)) accounts_.found_page_of(*account);
    found.insert(id);
  };
  for (const ScannedProcess& process : scan.processes) {
    for (const std::uint64_t id : tags_of(process)) offer(id, process);
  }
  for (const ScannedProcess& process : scan.processes) {
    for (const auto& [id, location] : process.pages) offer(id, process);
  }
  return found;
}

void Recovery::apply(const ProcessScan& scan, const std::set<std::uint64_t>& asked, const Saved& saved) {
  adopt_pages(scan, saved);
  const std::set<std::uint64_t> with_new_holder = find_holders(scan);
  for (const std::uint64_t id : asked) {
    const Account* account = accounts_.by_id(id);
    if (account == nullptr) continue;
    if (!scan.alive.contains(id) && (account->page->tagged != 0 || account->holder == 0)) {
      accounts_.end_soon(id);
    } else if (!with_new_holder.contains(id)) {  // a new holder may have ended too by now, and made it an orphan again
      accounts_.stop_looking_for(id);
    }
  }
  accounts_.settle();
  for (const ScannedProcess& process : scan.processes) {
    for (const auto& [id, location] : process.pages) {
      const Account* account = accounts_.by_id(id);
      if (account != nullptr && !account->close_notifier && account->holder == process.pid) unwatched_[id] = location;
    }
  }
  if (!unwatched_.empty()) next_check_.fire_within(1s);
  // Jobs that went on without us may hold more than they were granted.
  budgets_.find_overdrafts();
  look_for_orphans();
}

}  // namespace rdmacg::daemon
