#include "daemon/node.h"

#include <linux/netlink.h>
#include <sys/socket.h>

#include "base/files.h"
#include "base/text.h"
#include "daemon/history/records.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

// The kernel's own announcements, which need no udev.
Fd open_uevents() {
  Fd fd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT));
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = 1};
  if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot watch for devices");
  }
  return fd;
}

}  // namespace

Node::Node(Options given, policy::Policy policy, host::Hierarchy followed)
    : options(std::move(given)),
      hierarchy(std::move(followed)),
      rulebook(hierarchy, devices),
      tree(hierarchy, rulebook),
      state(options.runtime_dir + "/state.jsonl", hierarchy, tree),
      accounts(hierarchy, devices, tree, state, poller),
      history(options.state_dir + "/history.db", options.retention),
      events(history),
      recovery(options.runtime_dir, devices, tree, state, accounts, scout),
      backstop_(hierarchy, devices, rulebook),
      uevents_(open_uevents()) {
  rulebook.replace(policy);
  rulebook.match(tree.root());
  state.restore();
  tree.set_hooks({.settings_changed =
                      [this](Group& group) {
                        if (backstop_.apply(group)) state.save(group);
                      },
                  .finished = [this](Group& group) { on_group_finished(group); }});
  accounts.set_hooks(
      {.devices_changed = [this] { on_devices_changed(); },
       .holder_ended = [this] { recovery.holder_ended(); },
       .ended = [this](const Account& account) { events.announce(account.opener.uid, account.opener.pid); }});
  recovery.run_now();
  enforce(std::move(policy));
  settle();

  sources_.push_back(Source::on_io(poller.fd(), EPOLLIN, [this] { settle(); }));
  sources_.push_back(Source::on_io(tree.fd(), EPOLLIN, [this] {
    tree.sync();
    settle();
  }));
  // Users can make cgroups without pause, and that must not hold up requests.
  sources_.back().set_priority(Priority::control);
  sources_.push_back(Source::on_io(uevents_.get(), EPOLLIN, [this] {
    std::array<char, 512> message{};
    const bool lost_some = recv(uevents_.get(), message.data(), message.size() - 1, 0) < 0;
    if ((lost_some || contains(message.data(), "infiniband")) && devices.refresh()) on_devices_changed();
  }));
}

Node::~Node() {
  settle_all();
  events.announce_all();
  tree.sample();
  state.rewrite();
}

void Node::settle() {
  poller.drain();
  accounts.collect();
  tree.collect();
}

void Node::settle_all() {
  if (devices.refresh()) on_devices_changed();
  tree.sync();
  for (const auto& [id, account] : accounts.all()) {
    if (account.page->ended != 0) accounts.end_soon(id);
  }
  settle();
}

void Node::on_devices_changed() { tree.apply_rules(tree.root()); }

void Node::on_group_finished(Group& group) {
  if (belongs_in_history(group, rulebook)) {
    for (auto& [device, budget] : group.budgets) budget.sample();
    Json record = history_record(group, rulebook);
    record["id"] = 0;
    history.put(record.get<model::Finished>());
  }
  state.drop(group);
}

void Node::enforce(policy::Policy policy) {
  const std::string flag = fmt::format("{}/{}", options.runtime_dir, kDenyFlag);
  if (policy.on_daemon_loss() == policy::OnLoss::allow) {
    unlink(flag.c_str());
  } else if (const auto written = replace_file(flag, "", 0644); !written) {
    log(LOG_ERR, written.error());
  }
  rulebook.replace(std::move(policy));
  tree.apply_rules(tree.root());
  tree.rescan();
  state.rewrite();
}

Result<> Node::reload() {
  auto policy = policy::load(options.policy_path, options.if_policy_missing);
  if (policy && host::Hierarchy::find(policy->cgroup_hierarchy()).map(&host::Hierarchy::mount) != hierarchy.mount()) {
    policy = failure("a change of cgroup_hierarchy takes a restart of rdmacgd");
  }
  if (!policy) {
    log(LOG_ERR, fmt::format("{}; the running policy stays in force", policy.error()));
    return failure("{}", policy.error());
  }
  enforce(std::move(*policy));
  log(LOG_INFO, fmt::format("reloaded the policy: {} rules", rulebook.rules().size()));
  return {};
}

}  // namespace rdmacg::daemon
