// Compares the accounts with what the kernel says.
#include "base/files.h"
#include "base/text.h"
#include "daemon/control/methods.h"
#include "host/kernel_objects.h"
#include "host/rdma_controller.h"

namespace rdmacg::daemon {
namespace {

using ByOpener = std::map<std::pair<std::string, pid_t>, PerResource<Count>>;

constexpr std::uint32_t kMlx5 = 1;

class Audit {
 public:
  explicit Audit(Node& node) : node_(node) {}

  void find_unmetered(const host::Survey& survey) {
    for (const host::Holding& holding : survey.holdings) {
      const auto process = host::Process::open(holding.pid);
      for (const host::OpenContext& context : holding.contexts) {
        if (process && !is_metered(holding, context) && is_still_open(*process, context))
          add_unmetered(*process, node_.devices.name_of(context.device));
      }
    }
  }

  [[nodiscard]] ByOpener counts() const {
    ByOpener counts;
    for (const auto& [id, account] : node_.accounts.all()) {
      for (const Resource resource : kResources)
        counts[{account.opener.device, account.opener.pid}][resource] += account.held(resource);
    }
    return counts;
  }

  // `before` is ours from before the kernel was asked: a count that moved meanwhile proves nothing.
  void compare_processes(const ByOpener& kernel, const ByOpener& before) {
    const ByOpener after = counts();
    // The tracker does not list DEVX objects, so on mlx5 we rightly count more than it does.
    std::set<std::string> with_devx;
    for (const auto& [id, account] : node_.accounts.all()) {
      if (account.page->driver_id == kMlx5) with_devx.insert(account.opener.device);
    }
    for (const auto& [key, listed] : kernel) {
      const auto& [device, pid] = key;
      const auto process = host::Process::open(pid);
      if (!process || pid == getpid() || before.contains(key) != after.contains(key)) continue;
      if (!after.contains(key)) {
        // A context that only its mappings keep shows in no descriptor.
        if (contains(read_value("maps", process->folder()), "/uverbs") && !has_account(pid))
          add_unmetered(*process, device);
        continue;
      }
      for (const Resource resource : host::kListedResources) {
        const Count ours = after.at(key)[resource];
        if (before.at(key) != after.at(key) || listed[resource] == ours ||
            (listed[resource] < ours && with_devx.contains(device)))
          continue;
        add_mismatch(node_.hierarchy.path_of(*process).value_or("/"), pid, device, resource, ours, listed[resource]);
      }
    }
  }

  void compare_cgroups() {
    if (!host::has_rdma_controller(node_.hierarchy)) return;
    node_.tree.sample();
    for (const std::string& device : node_.devices.names()) {
      for (const Resource resource : policy::kBackstopResources) compare(node_.tree.root(), device, resource);
    }
  }

  [[nodiscard]] Json result() const {
    Json unmetered = Json::array();
    for (const auto& [key, entry] : unmetered_) unmetered.push_back(entry);
    Json backstops = Json::array();
    node_.tree.root().for_each([&](const Group& group) {
      if (!group.gone && !group.backstop_problem.empty())
        backstops.push_back({{"cgroup", group.path}, {"problem", group.backstop_problem}});
    });
    return {{"unmetered", unmetered},
            {"mismatches", mismatches_},
            {"unknown_commands", unknown_commands()},
            {"backstop_problems", backstops}};
  }

 private:
  [[nodiscard]] bool is_metered(const host::Holding& holding, const host::OpenContext& context) const {
    const auto& accounts = node_.accounts.all();
    return std::ranges::any_of(context.tags, [&](std::uint64_t tag) { return accounts.contains(tag); }) ||
           std::ranges::any_of(holding.pages, [&](const auto& page) {
             const auto account = accounts.find(page.first);
             return account != accounts.end() && account->second.page->tagged == 0 &&
                    account->second.page->context_fd == context.fd;
           });
  }

  static bool is_still_open(const host::Process& process, const host::OpenContext& context) {
    const auto file = host::identify(process.folder(), fmt::format("fd/{}", context.fd));
    return file && file->character_device == context.device && process.tags_of(context.fd) == context.tags;
  }

  [[nodiscard]] bool has_account(pid_t pid) const {
    return std::ranges::any_of(node_.accounts.all(), [&](const auto& entry) { return entry.second.opener.pid == pid; });
  }

  void add_unmetered(const host::Process& process, const std::string& device) {
    unmetered_[{process.pid(), device}] = {{"pid", process.pid()},
                                           {"uid", process.uid()},
                                           {"command", process.command()},
                                           {"cgroup", node_.hierarchy.path_of(process).value_or("/")},
                                           {"device", device}};
  }

  void add_mismatch(const std::string& cgroup, std::optional<pid_t> pid, const std::string& device, Resource resource,
                    Count ours, Count kernel) {
    mismatches_.push_back({{"cgroup", cgroup},
                           {"pid", or_null(pid)},
                           {"device", device},
                           {"resource", key_of(resource)},
                           {"counted", ours},
                           {"kernel", kernel}});
  }

  // Returns the kernel's count less ours, and reports it only where the children's do not explain it.
  std::int64_t compare(Group& group, const std::string& device, Resource resource) {
    std::int64_t below = 0;
    for (const auto& [name, child] : group.by_name) below += child->is_run ? 0 : compare(*child, device, resource);
    const auto budget = group.budgets.find(device);
    if (budget == group.budgets.end()) return below;
    // A busy job changes its count between our reading and the kernel's, but not the same way each time.
    constexpr int kReadings = 5;
    std::optional<std::int64_t> difference;
    for (int reading = 1;; ++reading) {
      const auto kernel = host::read_rdma_value(node_.hierarchy, group.path, "rdma.current", device, resource);
      const Count ours = budget->second.current(resource);
      const auto now = static_cast<std::int64_t>(kernel.value_or(ours) - ours);
      if (!kernel || now == below || now == 0 || difference.value_or(now) != now) return below;
      difference = now;
      if (reading == kReadings) {
        add_mismatch(group.path, std::nullopt, device, resource, ours, *kernel);
        return now;
      }
      budget->second.sample();
    }
  }

  [[nodiscard]] Json unknown_commands() const {
    Json list = Json::array();
    for (const auto& [number, account] : node_.accounts.all()) {
      const auto add = [&, &account = account](const std::string& description) {
        list.push_back({{"pid", account.pid()},
                        {"command", account.opener.command},
                        {"device", account.opener.device},
                        {"description", description}});
      };
      for (const std::uint64_t packed : account.page->unknown_commands) {
        if (packed == 0) continue;
        const auto id = std::bit_cast<CommandId>(packed);
        add(id.by_write == 0
                ? fmt::format("driver {}, object {:#x}, method {:#x}", id.driver, id.object, id.method)
                : fmt::format("driver {}, {}write command {}", id.driver,
                              id.method >= CommandId::kExtended ? "extended " : "", id.method % CommandId::kExtended));
      }
      if (const Count untracked = account.page->untracked)
        add(fmt::format("{} creates that found no room in the handle table", untracked));
    }
    return list;
  }

  Node& node_;
  std::map<std::pair<pid_t, std::string>, Json> unmetered_;
  Json mismatches_ = Json::array();
};

}  // namespace

void audit(Node& node, const Call& call) {
  const bool quick = parameter<bool>(call, "quick").value_or(false);
  node.recovery.when_surveyed([&node, call, quick](const host::Survey& survey) {
    const auto audit = std::make_shared<Audit>(node);
    audit->find_unmetered(survey);
    const auto list_objects = [devices = node.devices.names(), quick] {
      ByOpener listed;
      for (const std::string& device : devices) {
        for (const auto& [pid, counts] : host::count_by_opener(device, !quick)) listed[{device, pid}] = counts;
      }
      return listed;
    };
    node.scout.post(list_objects, [&node, call, audit, quick, before = audit->counts()](ByOpener kernel) {
      call.guard([&] {
        node.settle_all();
        if (quick) std::erase_if(kernel, [&](const auto& entry) { return before.contains(entry.first); });
        audit->compare_processes(kernel, before);
        audit->compare_cgroups();
        call.reply(audit->result());
      });
    });
  });
}

}  // namespace rdmacg::daemon
