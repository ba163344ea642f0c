// The self-test's process: it makes a few objects of each kind, and has both the daemon and the kernel count them.
#include <infiniband/verbs.h>

#include "base/files.h"
#include "base/text.h"
#include "cli/check/self_test.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "host/devices.h"
#include "host/handles.h"
#include "host/ports.h"
#include "host/process.h"
#include "host/verbs.h"
#include "policy/run_chain.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr int kOfEachKind = 3;

class DeviceTest {
 public:
  DeviceTest(std::string device, Filter target) : name_(std::move(device)), target_(std::move(target)) {}
  DeviceTest(const DeviceTest&) = delete;
  DeviceTest& operator=(const DeviceTest&) = delete;
  ~DeviceTest() { destroy_all(); }

  Json run() {
    const host::DeviceAnswer answer = value_or_throw(host::query_device(name_));
    driver_ = answer.traits.driver;
    open();
    make_each_kind();
    const Counts before = our_counts();
    const Count pinned_before = pinned();
    make(Resource::mr, [&] {
      return keep(ibv_reg_mr(pd_, &memory_[100], memory_.size() - 100, int{IBV_ACCESS_LOCAL_WRITE}), ibv_dereg_mr);
    });
    const Counts ours = our_counts();
    const Counts kernel = kernel_counts();
    for (const Resource resource : kResources) {
      if (is_kind(resource) || resource == Resource::hca_object)
        check(key_of(resource), ours[resource], kernel[resource], notes_[resource]);
    }
    check("hca_handle", ours[Resource::hca_handle], 1);
    check("mr_mem", ours[Resource::mr_mem] - before[Resource::mr_mem], pinned() - pinned_before);
    check_refusal();
    destroy_all();
    check("after destroying", our_counts()[Resource::hca_object], kernel_counts()[Resource::hca_object]);
    const bool ok = std::ranges::all_of(checks_, [](const Json& each) { return each.at("ok") == true; });
    return {{"ok", ok}, {"description", describe(answer)}, {"checks", checks_}};
  }

 private:
  using Counts = PerResource<Count>;

  static Count pinned() {
    return host::Process::open(getpid()).map(&host::Process::locked_memory).value_or(host::ProcessLimit()).used;
  }

  [[nodiscard]] std::string describe(const host::DeviceAnswer& answer) const {
    std::vector<std::string> sizes;
    for (const Resource resource : kResources) {
      if (const auto size = answer.tables[resource]) sizes.push_back(fmt::format("{} {}", key_of(resource), *size));
    }
    const std::string board = from_bytes(read_value(host::device_folder(name_) + "/board_id"));
    return fmt::format("driver {}, firmware {}{}, {}; tables: {}", driver_, answer.traits.firmware,
                       board.empty() ? "" : ", board " + board,
                       host::read_port(name_, 1).value_or(host::Port()).is_ethernet ? "Ethernet" : "InfiniBand",
                       join(sizes, ", "));
  }

  void open() {
    const host::VerbsDevices devices;
    if (ibv_device* device = devices.named(name_)) context_.reset(ibv_open_device(device));
    if (!context_) throw Error(system_failure("cannot open it").value());
  }

  template <typename T>
  T* keep(T* object, int (*destroy)(T*)) {
    if (object != nullptr) destroyers_.emplace_back([=] { destroy(object); });
    return object;
  }

  void destroy_all() {
    for (; !destroyers_.empty(); destroyers_.pop_back()) destroyers_.back()();
  }

  // A device may lack a kind, but not one that every program needs.
  void make(Resource resource, const std::function<void*()>& create) {
    for (int made = 0; made < kOfEachKind; ++made) {
      if (create() != nullptr) continue;
      const bool is_needed =
          resource == Resource::pd || resource == Resource::cq || resource == Resource::qp || resource == Resource::mr;
      if (is_needed) throw Error(system_failure("cannot create a {} (see: rdmactl why)", key_of(resource)).value());
      notes_[resource] = system_failure("none could be made").value();
      return;
    }
  }

  [[nodiscard]] ibv_ah_attr own_address() const {
    ibv_port_attr port{};
    ibv_query_port(context_.get(), 1, &port);
    ibv_ah_attr address{.grh = {.hop_limit = 1}, .dlid = port.lid, .is_global = 1, .port_num = 1};
    for (const auto& [index, each] : host::read_port(name_, 1).value_or(host::Port()).addresses) {
      address.grh.sgid_index = static_cast<std::uint8_t>(index);
      std::ranges::copy(each.gid, &address.grh.dgid.raw[0]);
      if (host::is_ipv4(each.gid)) break;
    }
    return address;
  }

  // UCX makes most of its objects through DEVX. A PD is the simplest of them.
  void make_devx_pds() {
    constexpr std::uint16_t kAllocPd = 0x800;
    if (driver_ != "mlx5") return;
    int made = 0;
    while (made < kOfEachKind &&
           keep(host::make_devx_object(context_.get(), kAllocPd), host::destroy_devx_object) != nullptr) {
      ++made;
    }
    notes_[Resource::pd] = fmt::format("{} of them by DEVX", made);
  }

  void make_each_kind() {
    ibv_cq* cq = nullptr;
    make(Resource::pd, [&] { return pd_ = keep(ibv_alloc_pd(context_.get()), ibv_dealloc_pd); });
    make_devx_pds();
    make(Resource::cq,
         [&] { return cq = keep(ibv_create_cq(context_.get(), 4, nullptr, nullptr, 0), ibv_destroy_cq); });
    make(Resource::qp, [&] {
      // iWARP has only RC, and EFA no RC.
      ibv_qp_init_attr attributes{
          .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = driver_ == "efa" ? IBV_QPT_UD : IBV_QPT_RC};
      return keep(ibv_create_qp(pd_, &attributes), ibv_destroy_qp);
    });
    make(Resource::srq, [&] {
      ibv_srq_init_attr attributes{.attr = {1, 1, 0}};
      return keep(ibv_create_srq(pd_, &attributes), ibv_destroy_srq);
    });
    make(Resource::fmr, [&] { return keep(ibv_alloc_mw(pd_, IBV_MW_TYPE_2), ibv_dealloc_mw); });
    make(Resource::ah,
         [&, address = own_address()]() mutable { return keep(ibv_create_ah(pd_, &address), ibv_destroy_ah); });
    make(Resource::other, [&] {
      ibv_xrcd_init_attr attributes{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
      return keep(ibv_open_xrcd(context_.get(), &attributes), ibv_close_xrcd);
    });
  }

  // By the ids of rdma/ib_user_ioctl_cmds.h and the drivers, and on purpose not by our own table of commands.
  [[nodiscard]] Counts kernel_counts() const {
    using enum Resource;
    std::vector<std::pair<std::uint16_t, Resource>> types{{1, pd}, {3, cq}, {4, qp}, {5, srq},
                                                          {6, ah}, {7, mr}, {8, fmr}};
    for (const std::uint16_t type : std::initializer_list<std::uint16_t>{9, 10, 11, 12, 13, 14, 15, 17, 19, 0x1000,
                                                                         0x1002, 0x1003, 0x1006, 0x1007, 0x1009}) {
      types.emplace_back(type, other);
    }
    if (driver_ == "mlx5") types.insert(types.end(), {{0x1001, pd}, {0x1008, uar}});
    Counts counts;
    const std::uint32_t driver = host::driver_id_of(context_->cmd_fd).value_or(0);
    for (const auto& [type, resource] : types)
      counts[resource] += host::count_handles(context_->cmd_fd, driver, type).value_or(0);
    return with_sums(counts);
  }

  [[nodiscard]] Counts our_counts() const {
    Counts counts;
    for (model::GroupReport& group : live_groups(target_).groups) {
      for (const Resource resource : kResources)
        counts[resource] += group.devices[name_][resource].value_or(model::Usage()).current;
    }
    return counts;
  }

  void check(const char* name, Count ours, Count kernel, const std::string& note = "", bool is_fine = true) {
    checks_.push_back({{"name", name},
                       {"counted", ours},
                       {"kernel", kernel},
                       {"ok", is_fine && ours == kernel},
                       {"note", or_null(note)}});
  }

  void check_refusal() {
    int error = 0;
    for (Count tries = 0; tries <= kTestedPdLimit && error == 0; ++tries) {
      if (keep(ibv_alloc_pd(context_.get()), ibv_dealloc_pd) == nullptr) error = errno;
    }
    const auto is_refusal = [](const model::Event& event) {
      return event.cause == model::Cause::limit && event.resource == Resource::pd;
    };
    const bool is_on_record = std::ranges::any_of(newest_events({.pid = getpid()}, 20), is_refusal);
    check("limit on pd", kTestedPdLimit, kernel_counts()[Resource::pd],
          error == 0 ? "nothing was refused"
                     : fmt::format("refused with \"{}\", {}", std::strerror(error),
                                   is_on_record ? "and on record" : "but not on record"),
          error == ENOMEM && is_on_record);
  }

  std::string name_;
  Filter target_;
  std::string driver_;
  std::unique_ptr<ibv_context, int (*)(ibv_context*)> context_{nullptr, ibv_close_device};
  ibv_pd* pd_ = nullptr;
  std::vector<char> memory_ = std::vector<char>(10000);
  std::vector<std::function<void()>> destroyers_;
  PerResource<std::string> notes_;
  Json checks_ = Json::array();
};

}  // namespace

int test_device(CommandLine& line) {
  std::vector<std::string> words;
  line.list("WORDS", "", words, "A device, and under the kernel meter a cgroup and its folder").required();
  line.parse({"rdmactl doctor --self-test"});
  const char* chain = std::getenv(kRunVariable);
  const std::vector<policy::Run> runs = policy::parse_run_chain(chain == nullptr ? "" : chain);
  if (words.size() != 3 && runs.empty()) throw UsageError("use rdmactl doctor --self-test");
  if (words.size() == 3) value_or_throw(write_value(words[2] + "/cgroup.procs", "0"));
  // The shim's line about the refusal would look like a fault.
  dup2(Fd(::open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
  print_json_line(
      DeviceTest(words[0], words.size() == 3 ? Filter{.cgroup = words[1]} : Filter{.run = runs.back().id}).run());
  return 0;
}

}  // namespace rdmacg::cli
