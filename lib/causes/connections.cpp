// Why a node does not open, why rdma_cm makes no connection, and why one fails later.
#include "causes/reasons.h"
#include "causes/rows.h"

namespace rdmacg::causes {
namespace {

using reasons::Reason;
using reasons::when;

// Opens.

Reason closed_by_mode(const Facts& facts) {
  if (!facts.node || facts.node->admits_all() || (facts.uid == facts.node->owner && facts.node->mode >= 0600))
    return std::nullopt;
  return fmt::format("its mode is {:o}, with owner {} and group {}, and the process is of user {}{}", facts.node->mode,
                     facts.node->owner, facts.node->group, facts.uid,
                     facts.node->admits_group() ? "; if it is in that group, a security module refused it" : "");
}

Reason closed_otherwise(const Facts& facts) {
  return facts.node ? fmt::format("permission was denied, although its mode on the host is {:o}", facts.node->mode)
                    : reasons::always(facts);
}

Reason closed_by_cgroup(const Facts& facts) {
  return fmt::format("its cgroup does not allow the device{}",
                     facts.has_own_network ? ", or the device is in another network namespace" : "");
}

Reason missing_node(const Facts& facts) {
  return facts.node ? "the host has it, and the process's /dev does not" : "there is no such file";
}

// rdma_cm.

std::string endpoint(std::optional<host::Gid> address, std::optional<Count> port, const char* otherwise) {
  if (!address) return otherwise;
  return host::gid_text(*address) + (port.value_or(0) == 0 ? "" : fmt::format(" port {}", port.value_or(0)));
}

std::string peer_of(const Facts& facts) {
  return endpoint(facts.request.peer(), facts.request[Field::peer_port], "the peer");
}
std::string own_of(const Facts& facts) {
  return endpoint(facts.request.own(), facts.request[Field::own_port], "its address");
}

Reason changed_credentials(const Facts& /*facts*/) {
  return "the process's credentials have changed since it opened the channel";
}

Reason port_in_use(const Facts& facts) { return own_of(facts) + " is in use"; }

Reason low_port(const Facts& facts) {
  return when(facts.request[Field::own_port].value_or(1024) < 1024, "{} needs CAP_NET_BIND_SERVICE", own_of(facts));
}

Reason not_local(const Facts& facts) { return "no interface of the process's network has " + own_of(facts); }

Reason no_rdma_there(const Facts& facts) {
  return facts.request.verb() == Verb::cm_bind
             ? own_of(facts) + " is on no RDMA device's interface"
             : fmt::format("the route to {} leaves by an interface with no RDMA device", peer_of(facts));
}

// With no port, it wants to know which addresses have a device.
Reason only_probing(const Facts& facts) {
  const bool is_bind = facts.request.verb() == Verb::cm_bind;
  if (facts.request[is_bind ? Field::own_port : Field::peer_port].value_or(0) != 0) return std::nullopt;
  return facts.error == ENODEV ? no_rdma_there(facts) : is_bind ? not_local(facts) : std::nullopt;
}

Reason unanswered_address(const Facts& facts) {
  return fmt::format("{} did not answer ARP or neighbour discovery", peer_of(facts));
}
Reason unrouted(const Facts& facts) { return "there is no route to " + peer_of(facts); }
Reason no_path(const Facts& facts) {
  return fmt::format("no path to {} was found: {}", peer_of(facts), std::strerror(facts.error));
}
Reason unanswered_request(const Facts& facts) { return fmt::format("no answer came from {}", peer_of(facts)); }

constexpr Count kNoListener = 8;
constexpr Count kByProgram = 28;

Reason nobody_listens(const Facts& facts) {
  return when(facts.request[Field::reject_reason] == kNoListener, "nothing listens at {}", peer_of(facts));
}

Reason turned_away(const Facts& facts) {
  return when(facts.request[Field::reject_reason] == kByProgram, "the program at {} rejected it", peer_of(facts));
}

Reason rejected_otherwise(const Facts& facts) {
  const std::map<Count, const char*> kReasons{{1, "it has no QP"},
                                              {3, "it has no resources"},
                                              {4, "it timed out"},
                                              {5, "it does not support that"},
                                              {6, "it has forgotten the connection"},
                                              {9, "the QPs' types differ"},
                                              {10, "it takes the connection for a stale one"},
                                              {12, "the GID is wrong"},
                                              {13, "the LID is wrong"},
                                              {14, "the service level is wrong"},
                                              {26, "the MTU is too large"},
                                              {27, "it cannot take so many reads"}};
  const auto reason = facts.request[Field::reject_reason];
  if (!reason) return peer_of(facts) + " refused it";
  return fmt::format("{} rejected it with reason {}{}", peer_of(facts), *reason,
                     kReasons.contains(*reason) ? fmt::format(": {}", kReasons.at(*reason)) : "");
}

Reason long_private_data(const Facts& facts) {
  return reasons::above(facts, {Field::private_data_len}, "the most for RC",
                        facts.request.verb() == Verb::cm_connect ? 56 : 196);
}

// Transport.

Count rise_of(const std::map<std::string, Count>& rises, std::initializer_list<const char*> counters) {
  Count sum = 0;
  for (const char* name : counters) sum += rises.contains(name) ? rises.at(name) : 0;
  return sum;
}

constexpr auto kTimedOut = {"retry_exceeded_err", "max_retry_exceeded", "req_transport_retries_exceeded"};
constexpr auto kNotReady = {"retry_rnr_exceeded_err", "req_rnr_retries_exceeded"};

std::string peers_of(const Facts& facts) {
  const std::vector<std::string>& peers = facts.transport.peers;
  return peers.empty() ? "its peer" : (peers.size() == 1 ? "" : "one of ") + join(peers, ", ");
}

Reason lost_port(const Facts& facts) {
  return when(facts.transport.has_gone_down, "port {} went down under its queue pairs", facts.transport.port);
}

Reason denied_by_peer(const Facts& facts) {
  return when(rise_of(facts.transport.rises, {"req_remote_access_errors"}) != 0,
              "{} denied access to its memory (completion status 10)", peers_of(facts));
}

Reason invalid_for_peer(const Facts& facts) {
  return when(rise_of(facts.transport.rises, {"req_remote_invalid_request"}) != 0,
              "{} found a request invalid (completion status 9)", peers_of(facts));
}

// An older mlx5 counts only the tries, and that a request has failed.
bool has_run_out(const Facts& facts, std::initializer_list<const char*> failures, const char* tries,
                 const char* other_tries) {
  const auto& rises = facts.transport.rises;
  if (rise_of(rises, kTimedOut) + rise_of(rises, kNotReady) != 0) return rise_of(rises, failures) != 0;
  return rise_of(rises, {tries}) != 0 && rise_of(rises, {other_tries}) == 0;
}

Reason retries_ran_out(const Facts& facts) {
  return when(has_run_out(facts, kTimedOut, "local_ack_timeout_err", "rnr_nak_retry_err"),
              "retries ran out (completion status 12), with no answer from {}", peers_of(facts));
}

Reason never_ready(const Facts& facts) {
  return when(has_run_out(facts, kNotReady, "rnr_nak_retry_err", "local_ack_timeout_err"),
              "{} had no receive posted, and the retries ran out (completion status 13)", peers_of(facts));
}

Reason failed_work(const Facts& facts) { return "a work request completed with an error, towards " + peers_of(facts); }

}  // namespace

// A QP that is stopped flushes its requests, which count as errors too.
bool has_failed_work(const std::map<std::string, Count>& rises) {
  return rise_of(rises, kTimedOut) + rise_of(rises, kNotReady) +
                 rise_of(rises, {"req_remote_access_errors", "req_remote_invalid_request"}) !=
             0 ||
         rise_of(rises, {"req_cqe_error"}) > rise_of(rises, {"req_cqe_flush_error"});
}

std::vector<Finding> of_opens() {
  const auto row = [](const char* name, std::vector<int> errors, decltype(Finding::reason) reason,
                      const char* explanation, std::vector<const char*> advice, Role role = Role::cause) {
    return Finding{
        name, model::Cause::access, {Verb::open_node}, std::move(errors), "", reason, explanation, std::move(advice),
        role};
  };
  return {
      row("node_mode", {EACCES}, closed_by_mode,
          "The file's permissions keep the process out. The udev rules of rdma-core give it mode 666.",
          {"For now, as root: chmod 666 /dev/infiniband/uverbs* /dev/infiniband/rdma_cm",
           "For good, install rdma-core's udev rules, or add the user to the file's group."}),
      row("node_denied", {EACCES}, closed_otherwise,
          "So a security module refused it, or the process has a /dev of its own, with another mode or mounted nodev.",
          {"In a container, see ls -l /dev/infiniband there.",
           "With SELinux, see ausearch -m avc, and with AppArmor, dmesg."}),
      row("device_cgroup", {EPERM}, closed_by_cgroup,
          "A container, a service or a job may open only the devices that it was given. Seeing the file is not enough.",
          {"Docker and Podman: --device /dev/infiniband in place of a volume. Kubernetes: ask for the device plugin's "
           "resource.",
           "A service: DeviceAllow=char-infiniband_verbs and DeviceAllow=/dev/infiniband/rdma_cm. Slurm: ask for the "
           "device's GRES."}),
      row("no_node", {ENOENT}, missing_node,
          "A container, or a service with PrivateDevices, has only the devices that it was given. Middleware goes on "
          "without the others.",
          {"If the program stopped here: give it /dev/infiniband. If the host lacks that too, load the modules as root "
           "(modprobe -a "
           "ib_uverbs rdma_ucm)."},
          Role::trial),
      row("stale_node", {ENXIO, ENODEV, EIO}, reasons::always,
          "The file is there, but no device is behind it. Its driver has been restarted or removed.",
          {"See rdma link. A container that was given the file before that must be started again."}),
  };
}

std::vector<Finding> of_rdma_cm() {
  using enum Verb;
  const auto row = [](const char* name, std::vector<Verb> verbs, std::vector<int> errors,
                      decltype(Finding::reason) reason, const char* explanation, std::vector<const char*> advice,
                      Role role = Role::cause) {
    return Finding{
        name, model::Cause::connection, std::move(verbs), std::move(errors), "", reason, explanation, std::move(advice),
        role};
  };
  const char* use_its_address =
      "Use the address of an RDMA interface, and not the host's name or localhost. rdma link names those interfaces; "
      "on InfiniBand it is the IPoIB one.";
  return {
      row("cm_credentials", {cm_command}, {EACCES}, changed_credentials,
          "The kernel refuses a descriptor of rdma_cm after setuid, a change of capabilities, or fork.",
          {"Make the event channel after that, and in the process that uses it."}),
      row("cm_probe", {cm_bind, cm_resolve_addr}, {ENODEV, EADDRNOTAVAIL}, only_probing,
          "Middleware tries each address of the node, to find those that have a device.", {use_its_address},
          Role::trial),
      row("cm_port_in_use", {cm_bind, cm_listen, cm_resolve_addr}, {EADDRINUSE}, port_in_use,
          "rdma_cm has ports of its own, which ss does not show.",
          {"rdma resource show cm_id names the process that has it. End that, or choose another port."}),
      row("cm_low_port", {cm_bind}, {EACCES}, low_port, "As in TCP, ports below 1024 are privileged.",
          {"Choose a port from 1024 on."}),
      row("cm_not_local", {cm_bind, cm_resolve_addr}, {EADDRNOTAVAIL}, not_local,
          "A program can bind only an address of its own node, or of its own container.",
          {"Compare it with ip address, or bind 0.0.0.0."}),
      row("cm_no_device", {cm_bind, cm_resolve_addr}, {ENODEV}, no_rdma_there,
          "rdma_cm finds the device by the IP address.", {use_its_address}),
      row("cm_peer_silent", {cm_resolve_addr}, {ETIMEDOUT}, unanswered_address,
          "The peer is down, or that address is not on this link.",
          {"Ping it, and see ip neigh. Check that both ends are on the same subnet and VLAN."}, Role::victim),
      row("cm_no_route", {cm_resolve_addr}, {ENETUNREACH, EHOSTUNREACH}, unrouted,
          "rdma_cm follows the IP routes of the process's network.",
          {"See ip route get PEER. Use the peer's address on the RDMA network, or add a route."}),
      row("cm_no_path", {cm_resolve_route}, {}, no_path,
          "On InfiniBand, the subnet manager must answer, and both ends must be in one partition.",
          {"See sminfo, and the subnet manager's log. Where many ranks connect at once, give rdma_resolve_route more "
           "time, or run ibacm."}),
      row("cm_no_listener", {cm_connect}, {}, nobody_listens, "The peer's kernel answered, so the network works.",
          {"Start the server first, and check its port and the address that it binds."}, Role::victim),
      row("cm_rejected", {cm_connect}, {}, turned_away,
          "It called rdma_reject, or dropped the request. It may have failed to make its own queue pair.",
          {"See the peer's log, and rdmactl why there."}, Role::victim),
      row("cm_refused", {cm_connect}, {ECONNREFUSED}, rejected_otherwise,
          "The peer's connection manager turned it down.",
          {"Check that both ends have the same MTU and GID type, and see rdmactl why there."}, Role::victim),
      row("cm_timeout", {cm_connect}, {ETIMEDOUT}, unanswered_request,
          "The address resolved, but RDMA packets do not get there and back, or the peer never accepted.",
          {"Check that the peer's RDMA device is up, that both ends use RoCE v2, and that UDP port 4791 is open "
           "between them."},
          Role::victim),
      row("cm_private_data", {cm_connect, cm_accept}, {EINVAL}, long_private_data,
          "On InfiniBand and RoCE, the data must fit one management packet.",
          {"Send less, and the rest once the connection is made."}),
  };
}

std::vector<Finding> of_transport() {
  const auto row = [](const char* name, decltype(Finding::reason) reason, const char* explanation,
                      std::vector<const char*> advice, Role role = Role::cause) {
    return Finding{name, model::Cause::transport, {Verb::transfer}, {}, "", reason, explanation, std::move(advice),
                   role};
  };
  return {
      row("port_lost", lost_port,
          "Connections through it fail unless it is back before their retries run out. Their peers then see completion "
          "status 12.",
          {"Check the cable, the switch and the interface. rdma link shows the state of {}. Then start the job "
           "again."}),
      row("remote_access", denied_by_peer,
          "The key is wrong or stale, the range is outside the peer's MR, or that lacks the remote access flag.",
          {"Check the rkey and address that were exchanged, and the access flags of the peer's MR and QP."}),
      row("remote_invalid", invalid_for_peer,
          "Most often the peer's receive buffer was smaller than the message, or its QP does not allow that operation.",
          {"Check the sizes at both ends, and qp_access_flags and max_dest_rd_atomic at the peer."}),
      row("retries_exceeded", retries_ran_out,
          "The peer's process has ended or dropped its QP, its port is down, or packets do not get there. This end is "
          "most often the victim.",
          {"Find the node at fault: rdmactl why --job ID -w NODES.",
           "If the peer is well, check that both ends agree on the QP numbers, PSNs, GID index and MTU. On a congested "
           "fabric, raise the QP's timeout. NCCL: NCCL_IB_TIMEOUT. UCX: UCX_RC_TIMEOUT."},
          Role::victim),
      row("rnr_exceeded", never_ready, "The peer is alive, and has fallen behind or never posted one.",
          {"Post receives before the peer can send, or set rnr_retry to 7, which waits for ever."}),
      row("failed_work", failed_work,
          "The device does not count which error it was. The program's own completion has the status.",
          {"For status 12, find the node at fault: rdmactl why --job ID -w NODES.",
           "Status 4 and 1 are a wrong local key or length."},
          Role::victim),
  };
}

}  // namespace rdmacg::causes
