// The open device contexts, from a client's word that it has one to the kernel's that it is gone.
#pragma once

#include "daemon/core/state_log.h"
#include "daemon/io/listener.h"
#include "daemon/io/poller.h"
#include "host/mapped_page.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {

struct Account {
  Account(std::uint64_t number, host::MappedPage mapped, Group& in, ledger::Budget& budget, const Opener& by)
      : id(number),
        page(std::move(mapped)),
        secret(page->secret),
        group(in),
        opener(by),
        lease(budget, page->counters) {}

  [[nodiscard]] pid_t pid() const { return holder != 0 ? holder : opener.pid; }

  // For reports. The cap is far above any real count, and keeps sums of false pages from wrapping.
  [[nodiscard]] Count held(Resource resource) const {
    return std::min<Count>(page->counters.of[resource].held, Count{1} << 48);
  }

  std::uint64_t id;
  host::MappedPage page;
  std::uint64_t secret;
  Group& group;
  const Opener& opener;  // the state log's
  ledger::Account lease;
  Fd lifeline;
  pid_t holder = 0;  // a process that has the context; zero while we know of none
};

class Accounts {
 public:
  Accounts(const host::Hierarchy& hierarchy, host::Devices& devices, GroupTree& tree, StateLog& state, Poller& poller);

  struct Hooks {
    std::function<void()> devices_changed;
    std::function<void()> holder_ended;  // and left a context open
    std::function<void(const Account&)> ended;
  };
  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }

  // Null unless the request comes from a holder of the page.
  [[nodiscard]] Account* find(const Request& request);

  // Everything about the new account is read from the kernel; the request only says where to look.
  Result<Account*> open(const Peer& peer, const Request& request);

  // The same for a page that a survey found. The state log knows where it was opened, if it was seen then.
  Result<Account*> adopt(const host::Process& holder, uid_t uid, std::uint64_t id, host::MappedPage page, dev_t device);

  void set_lifeline(Account& account, Fd lifeline);
  void set_holder(Account& account, pid_t pid);

  // They end at the next collect(), which is what destroys accounts.
  void end_soon(std::uint64_t id) { ending_.insert(id); }
  void collect();

  [[nodiscard]] std::unordered_map<std::uint64_t, Account>& all() { return accounts_; }
  [[nodiscard]] Count on_device(const std::string& device) const { return per_device_.at(device); }

  // Accounts whose holder has ended, until a survey has found out what became of them.
  [[nodiscard]] const std::set<std::uint64_t>& orphans() const { return orphans_; }
  void doubt(Account& account);
  void stop_doubting(std::uint64_t id) { orphans_.erase(id); }

 private:
  struct Holder {
    Fd pidfd;
    std::vector<std::uint64_t> accounts;
  };

  Result<Group*> group_of(const host::Process& process, const host::MappedPage& page);
  void release_holder(Account& account);
  void on_holder_ended(pid_t pid);

  const host::Hierarchy& hierarchy_;
  host::Devices& devices_;
  GroupTree& tree_;
  StateLog& state_;
  Poller& poller_;
  Hooks hooks_;
  std::size_t max_per_user_;
  std::unordered_map<std::uint64_t, Account> accounts_;
  std::unordered_map<pid_t, Holder> holders_;
  std::map<uid_t, std::size_t> per_user_;
  std::map<std::string, Count> per_device_;
  std::set<std::uint64_t> ending_;
  std::set<std::uint64_t> orphans_;
};

}  // namespace rdmacg::daemon
