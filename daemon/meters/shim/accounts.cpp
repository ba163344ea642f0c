#include "daemon/meters/shim/accounts.h"

#include "base/files.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxAccountsPerUser = 32768;

// Polling any other kind of file could call into a client's FUSE server.
bool is_safe_to_poll(const Fd& fd) {
  const std::string kind = read_link(std::to_string(fd.get()), own_descriptors());
  return kind == "anon_inode:[infinibandevent]" || kind.starts_with("pipe:");
}

// Leaves in `process` the one through which the page was found. A folder that was kept from an earlier open
// shows nothing once its process has ended, whoever has the id now.
Result<MappedPage> open_page(std::optional<host::Process>& process, const Peer& peer, const Request& request) {
  const auto look = [&] { return MappedPage::open(*process, fmt::format("fd/{}", request.page_fd), request.account); };
  Result<MappedPage> page = process && process->pid() == peer.pid ? look() : tl::make_unexpected("");
  for (const auto open_process : {host::Process::open_first_thread, host::Process::open}) {
    if (page) break;
    Result<host::Process> opened = open_process(peer.pid);
    if (!opened) return failure("rdmacgd {}", opened.error());
    process = std::move(*opened);
    page = look();
  }
  // The peer may have ended, and its process id have gone to someone with a page of their own.
  if (page && (*page)->secret != request.secret) return failure("the account is someone else's");
  return page;
}

}  // namespace

Accounts::Accounts(const host::Hierarchy& hierarchy, DeviceList& devices, GroupTree& tree, Budgets& budgets,
                   store::StateLog& state, Poller& poller, Recorder& recorder)
    : hierarchy_(hierarchy),
      devices_(devices),
      tree_(tree),
      budgets_(budgets),
      state_(state),
      poller_(poller),
      recorder_(recorder),
      max_per_user_(descriptor_share(kMaxAccountsPerUser, 2)) {}

Account* Accounts::by_id(std::uint64_t id) {
  const auto found = accounts_.find(id);
  return found == accounts_.end() ? nullptr : &found->second;
}

Account* Accounts::find(const Request& request) {
  Account* account = by_id(request.account);
  return account != nullptr && account->secret == request.secret ? account : nullptr;
}

Result<Account*> Accounts::open(const Peer& peer, const Request& request) {
  if (accounts_.contains(request.account)) return failure("the account is someone else's");
  std::optional<host::Process> opener = std::exchange(last_opener_, std::nullopt);
  const pid_t before = opener ? opener->pid() : 0;
  Result<Account*> account = open_page(opener, peer, request).and_then([&](MappedPage page) {
    const auto context = host::identify(opener->folder(), fmt::format("fd/{}", request.context_fd));
    return adopt(*opener, peer.uid, request.account, std::move(page), context ? context->character_device : 0);
  });
  if (opener && processes_.contains(opener->pid())) last_opener_ = std::move(opener);
  forget_if_unneeded(before);
  return account;
}

Result<Account*> Accounts::adopt(const host::Process& process, uid_t uid, std::uint64_t id, MappedPage page,
                                 dev_t device_number) {
  const Device* device = device_number == 0 ? nullptr : devices_.by_number(device_number);
  if (device == nullptr) return failure("the process does not have the device open");
  if (per_user_[uid] >= max_per_user_) {
    return failure("user {} has {} device contexts open, the most that rdmacgd takes", uid, max_per_user_);
  }
  return hierarchy_.path_of(process).map([&](const std::string& path) {
    const Group& group = tree_.enter_runs(tree_.nearest(path), copy_text(page->run_chain), uid);
    Account& account = add(id, std::move(page), group, *device, {process.pid(), uid, process.command()});
    set_holder(account, process.pid());
    return &account;
  });
}

Account& Accounts::restore(const store::SavedAccount& saved, MappedPage page, pid_t holder) {
  Account& account = add(saved.id, std::move(page), *tree_.by_id(saved.group), *devices_.by_id(saved.device),
                         {saved.pid, saved.uid, saved.command});
  if (saved.last_counts) save(account, true);
  set_holder(account, holder);
  return account;
}

Account& Accounts::add(std::uint64_t id, MappedPage page, const Group& group, const Device& device,
                       const Opener& opener) {
  tree_.context_opened(group, opener.uid);
  ledger::Budget& budget = budgets_.budget(group, device);
  budgets_.recount_cpus(group);
  ++per_user_[opener.uid];
  ++per_device_[device.id];
  Account& account = accounts_.try_emplace(id, id, std::move(page), group, device, budget, opener).first->second;
  budgets_.save_path(group, device);
  save(account, false);
  return account;
}

void Accounts::save(const Account& account, bool with_counts) {
  const Opener& opener = account.opener;
  store::SavedAccount saved{account.id, account.group.id, account.device.id, opener.pid, opener.uid, opener.command};
  if (with_counts) {
    saved.last_counts = {account.page->driver_id};
    for (const Resource resource : kResources) saved.last_counts->held[resource] = account.held(resource);
  }
  state_.put(saved);
}

void Accounts::set_close_notifier(Account& account, Fd close_notifier) {
  if (!is_safe_to_poll(close_notifier)) return close_without_waiting(std::move(close_notifier));
  if (!account.close_notifier && poller_.watch(close_notifier.get(), EPOLLERR, [this, id = account.id] { end(id); })) {
    account.close_notifier = std::move(close_notifier);
  }
}

// Not every account has a close notifier that works, so the end of its last holder counts too.
void Accounts::set_holder(Account& account, pid_t pid) {
  release_holder(account);
  WatchedProcess& process = processes_[pid];
  account.place = static_cast<std::uint32_t>(process.accounts.size());
  process.accounts.push_back(&account);
  account.holder = pid;
  if (process.pidfd) return;
  process.pidfd = host::open_pidfd(pid);
  if (process.pidfd) {
    poller_.watch(process.pidfd.get(), EPOLLIN, [this, pid] { on_process_ended(pid); });
  } else if (errno == ESRCH) {
    on_process_ended(pid);
  }
}

void Accounts::release_holder(Account& account) {
  orphans_.erase(account.id);
  const auto process = processes_.find(std::exchange(account.holder, 0));
  if (process == processes_.end()) return;
  std::vector<Account*>& accounts = process->second.accounts;
  (accounts[account.place] = accounts.back())->place = account.place;
  accounts.pop_back();
  forget_if_unneeded(process->first);
}

// The last opener is watched even while it has no account, so that its files are closed when it ends.
void Accounts::forget_if_unneeded(pid_t pid) {
  const auto process = processes_.find(pid);
  if (process == processes_.end() || !process->second.accounts.empty()) return;
  if (last_opener_ && last_opener_->pid() == pid && process->second.pidfd) return;
  poller_.forget(process->second.pidfd.get());
  processes_.erase(process);
}

void Accounts::make_orphan(Account& account) {
  release_holder(account);
  orphans_.insert(account.id);
  new_orphans_.push_back(account.id);
}

void Accounts::on_process_ended(pid_t pid) {
  if (last_opener_ && last_opener_->pid() == pid) last_opener_.reset();
  for (Account* account : std::vector(processes_.at(pid).accounts)) make_orphan(*account);
  forget_if_unneeded(pid);
}

void Accounts::end(std::uint64_t id) {
  Account* account = by_id(id);
  if (account == nullptr) return;
  const Group& group = account->group;
  const Device& device = account->device;
  recorder_.context_closed(account->opener.uid, account->opener.pid);
  account->page->ended = 1;
  release_holder(*account);
  poller_.forget(account->close_notifier.get());
  --per_user_[account->opener.uid];
  --per_device_[device.id];
  accounts_.erase(id);
  budgets_.save_path(group, device);
  state_.drop_account(id);
  tree_.context_closed(group);
}

void Accounts::settle() {
  poller_.drain();
  for (const std::uint64_t id : std::exchange(ending_, {})) end(id);
  // If the context was passed to another process, its page is now ours alone, and would be lost with this daemon.
  for (const std::uint64_t id : std::exchange(new_orphans_, {})) {
    if (const Account* account = by_id(id)) save(*account, true);
  }
}

}  // namespace rdmacg::daemon
