#include "daemon/core/state_log.h"

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

constexpr int kFormat = 1;
constexpr std::size_t kSlackBytes = 256 << 10;

std::string group_record(const Group& group) {
  Json record{{"group", group.id},          {"parent", group.parent == nullptr ? 0 : group.parent->id},
              {"name", group.name},         {"run", group.is_run},
              {"gone", group.gone},         {"root_only", group.root_only},
              {"job", group.job.id},        {"users", group.users},
              {"started", group.started},   {"direct", group.used_directly},
              {"backstop", group.backstop}, {"set", Json::array()},
              {"tallies", Json::object()}};
  for (const policy::Rule& rule : group.overrides) {
    record["set"].push_back(
        {{"device", rule.device}, {"limits", policy::to_assignments(rule.limits)}, {"source", rule.source}});
  }
  for (const auto& [device, budget] : group.budgets) {
    Json& tallies = record["tallies"][device] = Json::object();
    Json& entitled = record["entitled"][device] = Json::object();
    for (const Resource resource : kResources) {
      if (const auto most = budget.entitlement(resource)) entitled[key_of(resource)] = *most;
      const ledger::Tally& tally = budget.tally(resource);
      if (tally != ledger::Tally{}) tallies[key_of(resource)] = {tally.peak, tally.refused, tally.would_refuse};
    }
  }
  return to_text(record) + "\n";
}

void restore_group(GroupTree& tree, const Json& record) {
  Group* group = tree.by_id(record.at("group"));
  Group* parent = tree.by_id(record.at("parent"));
  if (parent == nullptr) return;
  if (group == nullptr)
    group = &tree.restore(*parent, record.at("group"), record.at("name"), record.at("run"), record.at("gone"));
  group->root_only = record.at("root_only");
  group->job.id = record.at("job");
  record.at("users").get_to(group->users);
  group->started = record.at("started");
  group->used_directly = record.at("direct");
  record.at("backstop").get_to(group->backstop);
  group->overrides.clear();
  for (const Json& saved : record.at("set")) {
    policy::Rule& rule = group->overrides.emplace_back();
    rule.device = saved.at("device");
    rule.limits = policy::parse_assignments(saved.at("limits")).value();
    rule.source = saved.at("source");
  }
  for (const auto& [device, tallies] : record.at("tallies").items()) {
    ledger::Budget& budget = tree.budget(*group, device);
    // Pages are adopted under these, and the rules applied afterwards. Otherwise what a group holds
    // above a lowered limit would pass for a false claim, and not count at its ancestors.
    ledger::Limits entitled;
    for (const auto& [key, most] : record.at("entitled").at(device).items()) {
      entitled.enforced[policy::parse_resource(key).value()] = most.get<Count>();
    }
    budget.set_limits(entitled);
    for (const auto& [key, tally] : tallies.items())
      budget.tally(policy::parse_resource(key).value()) = {tally.at(0), tally.at(1), tally.at(2)};
  }
  group->saved_hash = 1;
}

std::string account_record(std::uint64_t account, const Opener& opener) {
  return to_text({{"account", account},
                  {"in", opener.group},
                  {"device", opener.device},
                  {"pid", opener.pid},
                  {"uid", opener.uid},
                  {"command", opener.command}}) +
         "\n";
}

}  // namespace

StateLog::StateLog(std::string path, const host::Hierarchy& hierarchy, GroupTree& tree)
    : path_(std::move(path)),
      header_(to_text({{"format", kFormat},
                       {"boot", read_value("/proc/sys/kernel/random/boot_id")},
                       {"hierarchy", hierarchy.name()}})),
      tree_(tree) {}

void StateLog::replay(std::string_view line) {
  const Json record = Json::parse(line);
  if (record.contains("group")) {
    restore_group(tree_, record);
  } else if (record.contains("account")) {
    accounts_[record.at("account")] = {record.at("in"), record.at("device"), record.at("pid"), record.at("uid"),
                                       record.at("command")};
  } else if (record.contains("ended")) {
    accounts_.erase(record.at("ended").get<std::uint64_t>());
  } else if (Group* group = tree_.by_id(record.at("in")); group != nullptr && record.contains("dropped")) {
    group->for_each([](Group& each) { each.started.clear(); });  // it is in the history already
    if (group->parent != nullptr) tree_.retire(*group);
  } else if (group != nullptr) {
    ledger::Budget& budget = tree_.budget(*group, record.at("device"));
    const Resource resource = policy::parse_resource(record.at("refused").get<std::string>()).value();
    record.at("observed") ? budget.count_would_refuse(resource) : budget.count_refusal(resource);
  }
}

void StateLog::restore() {
  const std::string contents = read_value(path_);
  const auto lines = split(contents, "\n");
  if (lines.empty() || lines.front() != header_) return;
  std::size_t damaged = 0;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    try {
      replay(lines[i]);
    } catch (const std::exception&) {
      ++damaged;
    }
  }
  if (damaged != 0) log(LOG_WARNING, fmt::format("ignored {} damaged lines of {}", damaged, path_));
}

void StateLog::append(const std::string& line) {
  if (!file_) return;
  if (line.size() > bytes_left_ || write(file_.get(), line.data(), line.size()) != std::ssize(line)) {
    // On a full disk this fails too; then try again only after as much as a rewrite costs.
    if (problem_.empty() || line.size() > bytes_left_) return rewrite();
  }
  bytes_left_ -= line.size();
}

void StateLog::rewrite() {
  std::size_t bytes = 0;
  const auto produce = [&](const WritePiece& write) {
    const auto put = [&](const std::string& record) {
      bytes += record.size();
      write(record);
    };
    put(header_ + "\n");
    tree_.root().for_each([&](Group& group) {
      if (group.saved_hash == 0) return;
      const std::string record = group_record(group);
      group.saved_hash = std::hash<std::string>()(record) | 1;
      put(record);
    });
    for (const auto& [account, opener] : accounts_) put(account_record(account, opener));
  };
  const Result<> written = replace_file(path_, produce, 0600);
  if (!written && problem_.empty()) log(LOG_ERR, written.error() + "; a restart would lose run-time limits and peaks");
  problem_ = written ? "" : written.error();
  file_ = Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  bytes_left_ = 2 * bytes + kSlackBytes;
}

void StateLog::save(Group& group) {
  if (group.parent != nullptr) save(*group.parent);
  const std::string record = group_record(group);
  const std::size_t hash = std::hash<std::string>()(record) | 1;
  if (std::exchange(group.saved_hash, hash) != hash) append(record);
}

void StateLog::drop(Group& group) {
  if (std::exchange(group.saved_hash, 0) != 0) append(fmt::format("{{\"dropped\":true,\"in\":{}}}\n", group.id));
}

void StateLog::opened(std::uint64_t account, Opener opener) {
  append(account_record(account, accounts_[account] = std::move(opener)));
}

void StateLog::ended(std::uint64_t account) {
  accounts_.erase(account);
  append(fmt::format("{{\"ended\":{}}}\n", account));
}

void StateLog::refused(const Group& group, const std::string& device, Resource resource, bool only_observed) {
  append(fmt::format("{{\"refused\":\"{}\",\"in\":{},\"device\":{},\"observed\":{}}}\n", key_of(resource), group.id,
                     to_text(device), only_observed));
}

}  // namespace rdmacg::daemon
