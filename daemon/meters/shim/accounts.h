// The accounts of the open device contexts. One begins when a shim says that it is opening a context,
// and ends when the kernel ends the context.
#pragma once

#include "daemon/events/recorder.h"
#include "daemon/io/listener.h"
#include "daemon/io/poller.h"
#include "daemon/meters/shim/budgets.h"
#include "daemon/meters/shim/mapped_page.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {

struct Opener {
  pid_t pid;
  uid_t uid;
  std::string command;
};

struct Account {
  Account(std::uint64_t number, MappedPage mapped, const Group& in, const Device& on, ledger::Budget& budget, Opener by)
      : id(number),
        page(std::move(mapped)),
        secret(page->secret),
        group(in),
        device(on),
        opener(std::move(by)),
        lease(budget, page->counters, number, &page->created) {}

  [[nodiscard]] pid_t pid() const { return holder != 0 ? holder : opener.pid; }

  // For reports. The cap is far above any real count, and keeps sums of false pages from wrapping.
  [[nodiscard]] Count held(Resource resource) const {
    return std::min<Count>(page->counters.of[resource].held, Count{1} << 48);
  }

  std::uint64_t id;
  MappedPage page;
  std::uint64_t secret;
  const Group& group;
  const Device& device;
  Opener opener;
  ledger::Lease lease;
  Fd close_notifier;
  pid_t holder = 0;         // a process that has the context; zero while we know of none
  std::uint32_t place = 0;  // among the holder's accounts
  bool has_asked = false;   // its shim has reached this daemon
};

class Accounts {
 public:
  Accounts(const host::Hierarchy& hierarchy, DeviceList& devices, GroupTree& tree, Budgets& budgets,
           store::StateLog& state, Poller& poller, Recorder& recorder);

  // Null unless the request comes from a holder of the page.
  [[nodiscard]] Account* find(const Request& request);
  [[nodiscard]] Account* by_id(std::uint64_t id);
  [[nodiscard]] const std::unordered_map<std::uint64_t, Account>& all() const { return accounts_; }

  [[nodiscard]] Count count_on(const Device& device) const { return per_device_.at(device.id); }

  // Everything about the new account is read from the kernel; the request only says where to look.
  Result<Account*> open(const Peer& peer, const Request& request);
  // For a page that a scan found, in the cgroup that its process is in now.
  Result<Account*> adopt(const host::Process& process, uid_t uid, std::uint64_t id, MappedPage page, dev_t device);
  // For an account of the last daemon's. The records of its group and device may have been damaged.
  [[nodiscard]] bool can_restore(const store::SavedAccount& saved) const {
    return tree_.by_id(saved.group) != nullptr && devices_.by_id(saved.device) != nullptr;
  }
  Account& restore(const store::SavedAccount& saved, MappedPage page, pid_t holder);

  void set_close_notifier(Account& account, Fd close_notifier);
  void set_holder(Account& account, pid_t pid);

  // It ends at the next settle().
  void end_soon(std::uint64_t id) { ending_.push_back(id); }
  // Hears of the contexts and processes that have ended. This is what destroys accounts, so look them up afterwards.
  void settle();

  // An orphan is an account whose holder has ended, until a scan has found out what became of its context.
  [[nodiscard]] const std::set<std::uint64_t>& orphans() const { return orphans_; }
  void make_orphan(Account& account);
  void stop_looking_for(std::uint64_t id) { orphans_.erase(id); }
  // A process has its page, so the counts that were saved when it became an orphan will go out of date.
  void found_page_of(const Account& account) { save(account, false); }

 private:
  struct WatchedProcess {
    Fd pidfd;
    std::vector<Account*> accounts;
  };

  void forget_if_unneeded(pid_t pid);
  Account& add(std::uint64_t id, MappedPage page, const Group& group, const Device& device, const Opener& opener);
  void save(const Account& account, bool with_counts);
  void release_holder(Account& account);
  void on_process_ended(pid_t pid);
  void end(std::uint64_t id);

  const host::Hierarchy& hierarchy_;
  DeviceList& devices_;
  GroupTree& tree_;
  Budgets& budgets_;
  store::StateLog& state_;
  Poller& poller_;
  Recorder& recorder_;
  std::size_t max_per_user_;
  std::unordered_map<std::uint64_t, Account> accounts_;
  std::unordered_map<pid_t, WatchedProcess> processes_;
  // A process mostly opens several contexts in a row. Its files stay open for the next, and are read again.
  std::optional<host::Process> last_opener_;
  std::map<uid_t, std::size_t> per_user_;
  std::map<std::uint32_t, Count> per_device_;
  std::vector<std::uint64_t> ending_;
  std::set<std::uint64_t> orphans_;
  std::vector<std::uint64_t> new_orphans_;
};

}  // namespace rdmacg::daemon
