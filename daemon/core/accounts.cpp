#include "daemon/core/accounts.h"

#include "base/clock.h"
#include "base/files.h"
#include "daemon/io/worker.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxAccountsPerUser = 8192;

// Polling any other kind of file could call into a client's FUSE server.
bool is_safe_to_poll(const Fd& fd) {
  const std::string kind = read_link(fmt::format("/proc/self/fd/{}", fd.get()));
  return kind == "anon_inode:[infinibandevent]" || kind.starts_with("pipe:");
}

}  // namespace

Accounts::Accounts(const host::Hierarchy& hierarchy, host::Devices& devices, GroupTree& tree, StateLog& state,
                   Poller& poller)
    : hierarchy_(hierarchy),
      devices_(devices),
      tree_(tree),
      state_(state),
      poller_(poller),
      max_per_user_(descriptor_share(kMaxAccountsPerUser, 4)) {}

Account* Accounts::find(const Request& request) {
  const auto found = accounts_.find(request.account);
  return found != accounts_.end() && found->second.secret == request.secret ? &found->second : nullptr;
}

Result<Account*> Accounts::open(const Peer& peer, const Request& request) {
  if (accounts_.contains(request.account)) return failure("the account is someone else's");
  const auto process = host::Process::open(peer.pid);
  if (!process) return failure("rdmacgd {}", process.error());
  auto page = host::MappedPage::open(*process, fmt::format("fd/{}", request.page_fd), request.account);
  if (!page) return failure("{}", page.error());
  // The peer may have ended, and its process id have gone to someone with a page of their own.
  if ((*page)->secret != request.secret) return failure("the account is someone else's");
  const auto context = host::identify(process->folder(), fmt::format("fd/{}", request.context_fd));
  if (!context || context->character_device == 0) return failure("the process does not have the device open");
  if (devices_.refresh()) hooks_.devices_changed();
  return adopt(*process, peer.uid, request.account, std::move(*page), context->character_device);
}

Result<Group*> Accounts::group_of(const host::Process& process, const host::MappedPage& page) {
  return hierarchy_.path_of(process).map([&](const std::string& path) {
    Group& cgroup = tree_.nearest(path);
    cgroup.used_directly = true;
    return &tree_.enter_runs(cgroup, host::copy_text(page->run_chain));
  });
}

Result<Account*> Accounts::adopt(const host::Process& holder, uid_t uid, std::uint64_t id, host::MappedPage page,
                                 dev_t device) {
  const auto saved = state_.accounts().find(id);
  Group* group = saved == state_.accounts().end() ? nullptr : tree_.by_id(saved->second.group);
  if (group == nullptr) {
    if (per_user_[uid] >= max_per_user_)
      return failure("user {} has {} device contexts open, the most that rdmacgd takes", uid, max_per_user_);
    const auto found = group_of(holder, page);
    if (!found) return failure("{}", found.error());
    group = *found;
  }
  const Opener opener = saved != state_.accounts().end() && saved->second.group == group->id
                            ? saved->second
                            : Opener{group->id, devices_.name_of(device), holder.pid(), uid, holder.command()};

  ledger::Budget& budget = tree_.budget(*group, opener.device);
  tree_.recount_cpus(*group);
  for (Group* each = group; each != nullptr; each = each->parent) {
    ++each->contexts;
    each->users.insert(opener.uid);
    if (each->started.empty()) each->started = format_time(wall_time());
    tree_.learn_job_number(*each);
  }
  ++per_user_[opener.uid];
  ++per_device_[opener.device];
  state_.save(*group);
  state_.opened(id, opener);
  Account& account =
      accounts_.try_emplace(id, id, std::move(page), *group, budget, state_.accounts().at(id)).first->second;
  set_holder(account, holder.pid());
  return &account;
}

void Accounts::set_lifeline(Account& account, Fd lifeline) {
  if (!is_safe_to_poll(lifeline)) return close_without_waiting(std::move(lifeline));
  if (!account.lifeline && poller_.watch(lifeline.get(), EPOLLERR, [this, id = account.id] { end_soon(id); })) {
    account.lifeline = std::move(lifeline);
  }
}

// Not every account has a lifeline that works, so the end of its last holder counts too.
void Accounts::set_holder(Account& account, pid_t pid) {
  release_holder(account);
  Holder& holder = holders_[pid];
  holder.accounts.push_back(account.id);
  account.holder = pid;
  if (holder.pidfd) return;
  holder.pidfd = host::open_pidfd(pid);
  if (holder.pidfd) {
    poller_.watch(holder.pidfd.get(), EPOLLIN, [this, pid] { on_holder_ended(pid); });
  } else if (errno == ESRCH) {
    on_holder_ended(pid);
  }
}

void Accounts::release_holder(Account& account) {
  orphans_.erase(account.id);
  const auto holder = holders_.find(std::exchange(account.holder, 0));
  if (holder == holders_.end()) return;
  std::erase(holder->second.accounts, account.id);
  if (!holder->second.accounts.empty()) return;
  poller_.forget(holder->second.pidfd.get());
  holders_.erase(holder);
}

void Accounts::doubt(Account& account) {
  release_holder(account);
  orphans_.insert(account.id);
  hooks_.holder_ended();
}

void Accounts::on_holder_ended(pid_t pid) {
  for (const std::uint64_t id : std::vector(holders_.at(pid).accounts)) doubt(accounts_.at(id));
}

void Accounts::collect() {
  if (ending_.empty()) return;
  tree_.sample();
  for (const std::uint64_t id : std::exchange(ending_, {})) {
    const auto found = accounts_.find(id);
    if (found == accounts_.end()) continue;
    Account& account = found->second;
    Group& group = account.group;
    hooks_.ended(account);
    account.page->ended = 1;
    release_holder(account);
    poller_.forget(account.lifeline.get());
    --per_user_[account.opener.uid];
    --per_device_[account.opener.device];
    for (Group* each = &group; each != nullptr; each = each->parent) --each->contexts;
    accounts_.erase(found);
    state_.save(group);
    state_.ended(id);
  }
}

}  // namespace rdmacg::daemon
