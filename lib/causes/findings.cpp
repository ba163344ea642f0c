#include "causes/findings.h"

#include <algorithm>

#include "causes/reasons.h"
#include "causes/rows.h"

namespace rdmacg::causes {
namespace {

using enum Verb;
using model::Cause;
using namespace reasons;

constexpr const char* kTooLarge = "The program asked for more than this device takes. Nothing has run out.";
constexpr const char* kAskForLess = "Ask for less. ibv_devinfo -v -d {} lists the device's limits.";
constexpr const char* kQueueSettings =
    "The depth of queues is a setting. UCX: UCX_RC_TX_QUEUE_LEN and UCX_RC_RX_QUEUE_LEN. libfabric: FI_VERBS_TX_SIZE "
    "and "
    "FI_VERBS_RX_SIZE.";
constexpr const char* kInline =
    "Devices do not report how much data a request may carry inline, and each takes another amount.";
constexpr const char* kInlineSettings =
    "Ask for less. UCX: UCX_IB_TX_MIN_INLINE. libfabric: FI_VERBS_INLINE_SIZE. perftest: --inline_size.";
constexpr const char* kPeerMemory =
    "For GPU memory, load nvidia-peermem on the node (as root: modprobe nvidia-peermem), or have the program register "
    "it by "
    "dma-buf (ibv_reg_dmabuf_mr).";
constexpr const char* kHostCopies =
    "Or copy through host memory. NCCL: NCCL_NET_GDR_LEVEL=LOC. UCX: UCX_IB_GPU_DIRECT_RDMA=no.";
constexpr const char* kGidSettings =
    "The GID index is a setting. UCX: UCX_IB_GID_INDEX. NCCL: NCCL_IB_GID_INDEX. libfabric: "
    "FI_VERBS_GID_IDX. "
    "perftest: -x.";
constexpr const char* kDoorbellSetting =
    "Give the adapter more, as root: raise PF_LOG_BAR_SIZE (for virtual functions VF_LOG_BAR_SIZE) with mlxconfig -d "
    "{}, "
    "then reboot.";
constexpr const char* kFewerContexts = "Until then, run fewer processes on the node, or have each open fewer devices.";

std::vector<Finding> of_the_process() {
  return {
      {"descriptors",
       Cause::process_limit,
       {},
       {EMFILE},
       "",
       out_of_descriptors,
       "The process reached its limit on open files (ulimit -n). Each device context and completion channel takes one.",
       {}},
      {"node_files",
       Cause::process_limit,
       {},
       {ENFILE},
       "",
       always,
       "The whole node has reached its limit on open files.",
       {"Compare fs.file-nr with fs.file-max. Raise that with sysctl, or end the process that has the most."}},
      {"memlock", Cause::memlock, {}, {ENOMEM, EPERM}, "", past_memlock, "", {}},
      {"raw_packet",
       Cause::denied,
       {create_qp},
       {EPERM},
       "",
       raw_packet,
       "Such a queue pair can send any frame, so the kernel gives it only to a process with CAP_NET_RAW.",
       {"Grant it: AmbientCapabilities=CAP_NET_RAW for a service, --cap-add NET_RAW for a container, or setcap "
        "cap_net_raw+ep "
        "on the program."}},
      {"changed_user",
       Cause::denied,
       {},
       {EACCES},
       "",
       always,
       "The kernel takes no write() command from a process whose credentials have changed since it opened the device. "
       "A security "
       "module gives the same error.",
       {"Open the device after fork or setuid, or use a libibverbs from rdma-core 22 on.",
        "With SELinux, see ausearch -m avc."}},
  };
}

std::vector<Finding> of_the_request() {
  return {
      {"cq_size",
       Cause::bad_request,
       {create_cq},
       {},
       "",
       long_cq,
       kTooLarge,
       {kAskForLess, "Middleware sizes a completion queue by the queues that share it.", kQueueSettings}},
      {"qp_size", Cause::bad_request, {create_qp}, {}, "", long_qp, kTooLarge, {kAskForLess, kQueueSettings}},
      {"qp_sge", Cause::bad_request, {create_qp}, {}, "", wide_qp, kTooLarge, {kAskForLess}},
      {"srq_size", Cause::bad_request, {create_srq}, {}, "", long_srq, kTooLarge, {kAskForLess, kQueueSettings}},
      {"srq_sge", Cause::bad_request, {create_srq}, {}, "", wide_srq, kTooLarge, {kAskForLess}},
      {"negative_length",
       Cause::bad_request,
       {reg_mr, rereg_mr, devx_umem_reg},
       {},
       "",
       wrapping_range,
       "No range is that long. The program's arithmetic has most likely overflowed.",
       {"Find where the program works out that length."}},
      {"mr_size",
       Cause::bad_request,
       {reg_mr, reg_dmabuf_mr},
       {EINVAL},
       "",
       long_mr,
       kTooLarge,
       {"Register the memory in smaller pieces."}},
      {"inline_probe",
       Cause::bad_request,
       {create_qp},
       {EINVAL},
       "",
       probing_inline,
       "Devices do not report how much data a request may carry inline, so libfabric finds out by trying. That does no "
       "harm.",
       {"If the program stopped here, ask for less."},
       Role::trial},
      {"inline_size",
       Cause::bad_request,
       {create_qp},
       {EINVAL},
       "rxe",
       inline_above<512>,
       kInline,
       {kInlineSettings},
       Role::one_of_several},
      {"inline_size",
       Cause::bad_request,
       {create_qp},
       {EINVAL},
       "irdma",
       inline_above<101>,
       kInline,
       {kInlineSettings},
       Role::one_of_several},
      {"zero_size",
       Cause::bad_request,
       {},
       {EINVAL},
       "",
       zero_size,
       "The device takes no size of 0.",
       {"Find where the program works out that size."}},
      {"comp_vector",
       Cause::bad_request,
       {create_cq},
       {EINVAL},
       "",
       bad_vector,
       "Programs often use a CPU's number as the vector, and a device can have fewer, above all a virtual function.",
       {"Take the vector modulo the context's num_comp_vectors, or use 0."}},
      {"access_flags",
       Cause::bad_request,
       {reg_mr, reg_dmabuf_mr},
       {EINVAL},
       "",
       lacks_local_write,
       "Remote write and remote atomic access both need local write access.",
       {"Add IBV_ACCESS_LOCAL_WRITE to the flags."}},
      {"iova_offset",
       Cause::bad_request,
       {reg_mr},
       {EINVAL},
       "",
       iova_offset,
       "The device translates whole pages, so both must have the same offset in a page.",
       {"Align the buffer to a page, or give the iova the same offset."}},
      {"on_demand",
       Cause::unsupported,
       {reg_mr},
       {EINVAL, EOPNOTSUPP},
       "",
       lacks_on_demand,
       "Middleware tries this on purpose, and then pins the memory instead.",
       {"If the program stopped here, register without IBV_ACCESS_ON_DEMAND."}},
      {"on_demand_race",
       Cause::transient,
       {reg_mr},
       {EAGAIN},
       "",
       on_demand_race,
       "The kernel asks the program to try again. UCX does so.",
       {"If the program stopped here, have it retry on EAGAIN."}},
      {"stale_handle",
       Cause::bad_request,
       {create_cq, create_qp, create_srq},
       {EBADF, ENOENT},
       "",
       always,
       "It names a completion channel or another object that has been closed, or that belongs to another context.",
       {"Check that the program makes each object from the same context, and has not closed its descriptors."}},
  };
}

std::vector<Finding> of_memory() {
  const std::vector pins{reg_mr, rereg_mr, devx_umem_reg};
  return {
      {"unmapped",
       Cause::bad_memory,
       {reg_mr, rereg_mr, devx_umem_reg, keep_from_child},
       {EFAULT, ENOMEM},
       "",
       unmapped,
       "The range runs past its buffer, or the buffer has been freed.",
       {"Check the address and the length that the program registers."}},
      {"device_memory",
       Cause::bad_memory,
       pins,
       {EFAULT},
       "",
       device_memory,
       "The kernel pins only ordinary memory. A GPU's or another device's needs peermem or dma-buf.",
       {kPeerMemory, kHostCopies}},
      {"no_access",
       Cause::bad_memory,
       pins,
       {EFAULT},
       "",
       inaccessible,
       "The CPU cannot reach that memory, so the kernel cannot pin it. GPU memory needs peermem or dma-buf.",
       {"If it is not GPU memory, the range may run past its buffer into a guard page: check the length.", kPeerMemory,
        kHostCopies}},
      {"read_only",
       Cause::bad_memory,
       pins,
       {EFAULT},
       "",
       read_only,
       "Constants and read-only mappings can be registered only for reading.",
       {"Leave out the write flags for a buffer that is only sent, or copy it to writable memory."}},
      {"file_mapping",
       Cause::bad_memory,
       pins,
       {EFAULT},
       "",
       file_mapping,
       "The kernel cannot pin pages past the end of a file, nor huge pages when none is free. From Linux 6.5 it also "
       "refuses "
       "to pin a shared mapping of a file on a disk for writing.",
       {"Make the file as long as the range, with ftruncate.",
        "Keep it in /dev/shm, or map it with MAP_PRIVATE. For huge pages, see HugePages_Free in /proc/meminfo."}},
      {"unpinnable",
       Cause::bad_memory,
       pins,
       {EFAULT},
       "",
       unseen_range,
       "rdmacg did not see what the range is. It may be unmapped, read-only, or a GPU's memory.",
       {kPeerMemory}},
      {"fork_huge_page",
       Cause::bad_memory,
       {keep_from_child},
       {EINVAL},
       "",
       part_of_huge_page,
       "After ibv_fork_init or with RDMAV_FORK_SAFE, libibverbs marks each range that it registers, and takes every "
       "page for a small one.",
       {"Run the program with RDMAV_HUGEPAGES_SAFE=1. From Linux 5.12, fork is safe without ibv_fork_init."}},
      {"fork_mappings",
       Cause::process_limit,
       {keep_from_child},
       {EAGAIN, ENOMEM},
       "",
       out_of_mappings,
       "After ibv_fork_init or with RDMAV_FORK_SAFE, each MR splits a mapping in three.",
       {"As root: sysctl vm.max_map_count=1048576. From Linux 5.12, fork is safe without ibv_fork_init."}},
      {"dmabuf",
       Cause::bad_memory,
       {reg_dmabuf_mr},
       {EBADF},
       "",
       always,
       "The descriptor is not an open dma-buf.",
       {"Keep the descriptor from the GPU's runtime open until the memory is registered."}},
  };
}

std::vector<Finding> of_addresses() {
  const std::vector addresses{create_ah, modify_qp};
  return {
      {"port",
       Cause::bad_request,
       addresses,
       {EINVAL},
       "",
       bad_port,
       "Ports are numbered from 1.",
       {"Set port_num, also in the address. ibv_devinfo -d {} lists the ports."}},
      {"no_grh",
       Cause::bad_request,
       addresses,
       {EINVAL},
       "",
       lacks_grh,
       "RoCE has no LIDs. Programs that were written for InfiniBand leave the GID out.",
       {"Set is_global, the peer's GID and a GID index. For ibv_rc_pingpong that is -g, and for perftest -x.",
        "ibv_rc_pingpong also leaves it out if the peer's index is empty. ibv_devinfo -v lists those in use."}},
      {"gid_index",
       Cause::network,
       addresses,
       {EINVAL, ENODATA, ENODEV},
       "",
       empty_gid,
       "GID indexes follow the IP addresses of the port's interfaces, so they differ between nodes and between "
       "containers.",
       {kGidSettings, "If the address is missing, give the interface one. rdma link names the interface of {}."}},
      {"unset_peer",
       Cause::bad_request,
       addresses,
       {EINVAL, ENETUNREACH, EHOSTUNREACH, ETIMEDOUT},
       "",
       unset_peer,
       "The program never filled it in.",
       {"Check that the two ends exchanged their addresses, and that the peer chose a GID index that is not empty."}},
      {"gid_namespace",
       Cause::network,
       addresses,
       {EINVAL, ENODEV, ENETUNREACH, EHOSTUNREACH, ETIMEDOUT},
       "",
       foreign_gid,
       "The port's table has the GIDs of the host and of every container, and a GID is routed in its own namespace.",
       {kGidSettings}},
      {"gid_link_local",
       Cause::network,
       addresses,
       {EINVAL, ENODEV, ENETUNREACH, EHOSTUNREACH, ETIMEDOUT, EADDRNOTAVAIL},
       "",
       link_local_source,
       "A link-local GID reaches only its own link. Index 0, which many programs take, is always one.",
       {kGidSettings}},
      {"gid_family",
       Cause::network,
       addresses,
       {EINVAL},
       "",
       mixed_families,
       "The two ends of a RoCE connection need GIDs of the same kind.",
       {"Of the indexes above, choose an IPv4 one at both ends, or an IPv6 one at both ends.", kGidSettings}},
      {"port_down",
       Cause::network,
       addresses,
       {ETIMEDOUT, ENETUNREACH, EHOSTUNREACH, ENODEV},
       "",
       port_down,
       "No peer can be reached through it.",
       {"Check the cable, the switch and the interface. rdma link shows the state of {}."}},
      {"peer_silent",
       Cause::network,
       addresses,
       {ETIMEDOUT},
       "",
       no_answer,
       "RoCE asks for the peer's MAC address by ARP or neighbour discovery, and waits one second. Nothing has run out.",
       {"Ping the peer from that interface, and see ip neigh. Check that it is up, and on the same subnet and VLAN.",
        "Check that both ends use the same rail, and a GID index of the right subnet."}},
      {"no_route",
       Cause::network,
       addresses,
       {ENETUNREACH, EHOSTUNREACH, ENXIO},
       "",
       no_route,
       "RoCE follows the node's IP routes, from the interface of the source GID.",
       {"See ip route get PEER, and add a route or choose another GID index."}},
      {"gid_interface",
       Cause::network,
       addresses,
       {ENODEV},
       "",
       always,
       "The source GID belongs to no interface that this process can use. In a container it may be another pod's.",
       {kGidSettings}},
  };
}

std::vector<Finding> of_the_device() {
  return {
      {"device_lost",
       Cause::device_fault,
       {hold_device},
       {},
       "",
       device_lost,
       "The kernel destroyed all that the process had on it. That happens when the driver is reloaded, the firmware "
       "crashes or is reset, or a virtual function is taken away.",
       {"Start the program again once rdma link lists {}.",
        "If nobody meant to reset it, see dmesg and devlink health, as root."}},
      {"device_gone",
       Cause::device_fault,
       {},
       {EIO, ENODEV, ENXIO},
       "",
       device_gone,
       "Its driver was restarted, or its virtual function taken away. Its open contexts do not come back.",
       {"Start the program again once rdma link lists the device."}},
      {"doorbell_pages",
       Cause::device_full,
       {},
       {},
       "",
       out_of_doorbells,
       "Each context takes a doorbell page (UAR), and more for its queue pairs. Their number is a firmware setting.",
       {kDoorbellSetting, kFewerContexts}},
      {"table_full", Cause::device_full, {}, {}, "", full_table, "", {}},
      {"no_doorbell",
       Cause::bad_request,
       {create_cq},
       {EINVAL},
       "mlx5",
       no_doorbell,
       "The provider goes on without one, and each completion queue of that context then fails.",
       {kDoorbellSetting, kFewerContexts}},
      {"firmware_limit",
       Cause::device_full,
       {},
       {},
       "mlx5",
       firmware_limit,
       "The firmware has run out. It often gives fewer than the driver advertises, and rdmactl devices shows "
       "whether this is now taken for the capacity.",
       {}},
      {"firmware_aborted",
       Cause::device_fault,
       {},
       {},
       "mlx5",
       aborted,
       "Its firmware has crashed, or it is being reset.",
       {"See dmesg and devlink health, as root."}},
      {"firmware",
       Cause::firmware,
       {},
       {},
       "mlx5",
       firmware_refusal,
       "The adapter's firmware refused the command. Only its maker can look up the syndrome.",
       {"Check that the firmware suits the driver and the middleware: ibv_devinfo -d {} shows fw_ver.",
        "Give the opcode, the status and the syndrome to the adapter's support."}},
      {"queue_memlock",
       Cause::memlock,
       {create_cq, create_qp, create_srq},
       {ENOMEM, EPERM},
       "",
       queue_past_memlock,
       "",
       {}},
      {"registered_pages",
       Cause::device_refused,
       {reg_mr},
       {ENOMEM},
       "efa",
       registered_pages,
       "EFA limits the registered pages of the whole device, and has run out. A huge page counts as one.",
       {"Register less, or use huge pages. rdmactl devices shows who holds mr_mem on {}."}},
      {"early_refusal",
       Cause::device_refused,
       {},
       {ENOMEM, ENOSPC, EAGAIN, EOVERFLOW},
       "",
       early_refusal,
       "The device may have run out. Its table has room by the driver's figure, but firmware can refuse early: that "
       "figure is "
       "often too high. Nothing confirms this.",
       {}},
      {"device_memory_full",
       Cause::device_refused,
       {alloc_dm},
       {ENOMEM},
       "",
       always,
       "The adapter's own memory is small, and all processes share it. Middleware goes on without it.",
       {"If the program stopped here, have it use none. UCX: UCX_RC_MLX5_DM_COUNT=0 and UCX_DC_MLX5_DM_COUNT=0."}},
      {"privilege",
       Cause::denied,
       {create_flow, alloc_dm},
       {EPERM},
       "",
       always,
       "Steering needs CAP_NET_RAW, and its device memory also CAP_SYS_RAWIO. Middleware tries it on purpose, and goes "
       "on.",
       {"If the program stopped here, grant it those capabilities."}},
      {"unsupported",
       Cause::unsupported,
       {},
       {EOPNOTSUPP, ENOSYS},
       "",
       unsupported,
       "The device lacks this feature, or one of the flags. Middleware tries such creates on purpose, and goes on.",
       {"If the program stopped here, choose a transport that {} has. UCX: UCX_TLS. libfabric: FI_PROVIDER."}},
      {"firmware_timeout",
       Cause::device_fault,
       {},
       {ETIMEDOUT, ECANCELED},
       "mlx5",
       always,
       "The adapter's firmware did not answer a command in time.",
       {"See dmesg and devlink health, as root."}},
      {"device_error",
       Cause::device_fault,
       {},
       {EIO},
       "",
       always,
       "The device was reset or removed, or its firmware failed the command.",
       {"See rdma link, and dmesg as root."}},
  };
}

// The size of a DEVX object is not read.
bool is_small(const Request& request) {
  // An XRC SRQ, a DCT or an XRQ can meet a limit of its own.
  if (std::ranges::count(std::array<Count, 3>{0x705, 0x710, 0x717}, request[Field::opcode].value_or(0)) != 0)
    return false;
  if (request.exhausted_table() == Resource::pd || request.exhausted_table() == Resource::uar) return true;
  const auto is_within = [&](Field field, Count most) { return request[field].value_or(most + 1) <= most; };
  return (is_within(Field::max_send_wr, 256) && is_within(Field::max_recv_wr, 256)) || is_within(Field::cqe, 1024) ||
         is_within(Field::max_wr, 1024) || is_within(Field::length, 1 << 20);
}

bool allows(const auto& list, const auto& value) { return list.empty() || std::ranges::count(list, value) != 0; }

}  // namespace

const std::vector<Finding>& findings() {
  static const std::vector<Finding> kAll = [] {
    std::vector<Finding> all;
    for (const auto part : {of_opens, of_rdma_cm, of_transport, of_the_process, of_the_request, of_memory, of_addresses,
                            of_transitions, of_the_device}) {
      std::ranges::move(part(), std::back_inserter(all));
    }
    return all;
  }();
  return kAll;
}

const Finding* finding_named(std::string_view name) {
  const auto found = std::ranges::find(findings(), name, &Finding::name);
  return found == findings().end() ? nullptr : &*found;
}

Role role_of(const model::Event& event) {
  const Finding* finding = finding_named(event.finding);
  return finding == nullptr ? Role::cause : finding->role;
}

bool is_trial(const model::Event& event) {
  return event.cause == Cause::unsupported || event.cause == Cause::transient || event.error == EOPNOTSUPP ||
         role_of(event) == Role::trial;
}

bool is_harmless(const model::Event& event) { return event.cause == Cause::observed || is_trial(event); }

std::optional<Verdict> find_cause(const Facts& facts) {
  for (const Finding& row : findings()) {
    if (!allows(row.verbs, facts.request.verb()) || !allows(row.errors, facts.error)) continue;
    // What is known of commands to a device says nothing of rdma_cm.
    if (row.verbs.empty() && is_outside_uverbs(facts.request.verb()) && facts.request.verb() != open_node) continue;
    if (!row.driver.empty() && row.driver != facts.device.driver) continue;
    if (Reason reason = row.reason(facts)) return Verdict{&row, std::move(*reason)};
  }
  return std::nullopt;
}

Proof proof_of_size(const Verdict& verdict, const Facts& facts) {
  const model::TableUse& table = facts.table;
  const bool ran_out = verdict.finding->cause == Cause::device_full || verdict.finding->reason == early_refusal;
  if (!ran_out || table.used == 0) return Proof::none;
  if (facts.request.exhausted_table() && !table.is_lower_bound)
    return is_small(facts.request) ? Proof::firmware_on_small : Proof::firmware_on_any_size;
  return table.capacity && model::is_full(table.used, *table.capacity) ? Proof::none : Proof::errno_alone;
}

bool may_mean_exhaustion(Verb verb, int error, std::string_view driver) {
  if (!takes_handle(verb)) return false;
  return allows(std::array{ENOMEM, EINVAL, EAGAIN, ENOSPC, EBUSY, EOVERFLOW, EREMOTEIO}, error) ||
         (driver == "bnxt_re" && (error == EIO || error == EFAULT));
}

}  // namespace rdmacg::causes
