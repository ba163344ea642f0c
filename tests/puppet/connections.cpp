// Connections between puppets, by verbs and by rdma_cm.
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>

#include "tests/puppet/puppet.h"
#include "tests/puppet/qp_steps.h"

namespace rdmacg::puppet {
namespace {

std::vector<ibv_qp*> own_ends;
ibv_mr* buffer = nullptr;
rdma_event_channel* channel = nullptr;

// "end": makes a QP in INIT, and answers its number.
Answer make_end(const Words& /*words*/) {
  ibv_qp_init_attr attributes{
      .send_cq = context->cq(), .recv_cq = context->cq(), .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = ibv_create_qp(context->pd(), &attributes);
  if (qp == nullptr) return outcome(false);
  if (buffer == nullptr) buffer = ibv_reg_mr(context->pd(), Context::memory(), 4096, int{IBV_ACCESS_LOCAL_WRITE});
  own_ends.push_back(qp);
  return {qp->qp_num, kToInit.take(qp, {.qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .port_num = 1})};
}

// "link PEER QP GID_INDEX": takes the first QP that is in INIT to RTS. PEER is an IP address, or a LID.
Answer link_end(const Words& words) {
  constexpr long kNoIndex = 4096;
  const auto qp = std::ranges::find(own_ends, IBV_QPS_INIT, &ibv_qp::state);
  ibv_qp_attr state{.path_mtu = IBV_MTU_1024,
                    .dest_qp_num = static_cast<std::uint32_t>(words.count),
                    .ah_attr = context->own_address(),
                    .min_rnr_timer = 1,
                    .timeout = 14,
                    .retry_cnt = 2};
  const bool is_ipv4 = words.kind.find('.') != std::string::npos;
  if (inet_pton(AF_INET6, (is_ipv4 ? "::ffff:" + words.kind : words.kind).c_str(), &state.ah_attr.grh.dgid) != 1)
    state.ah_attr = {.dlid = static_cast<std::uint16_t>(std::stoi(words.kind)), .port_num = 1};
  if (words.detail != kNoIndex) state.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(words.detail);
  errno = kToRtr.take(*qp, state);
  if (errno == 0) errno = kToRts.take(*qp, state);
  return outcome(errno == 0);
}

// "transfer write|send|trespass END": answers the completion's status. An empty write needs nothing of the peer but its
// QP, and a trespass is a write with no key.
Answer transfer(const Words& words) {
  ibv_sge source{reinterpret_cast<std::uintptr_t>(Context::memory()), 8, buffer->lkey};
  const bool is_send = words.kind == "send";
  ibv_send_wr request{.sg_list = &source,
                      .num_sge = words.kind == "write" ? 0 : 1,
                      .opcode = is_send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* rejected = nullptr;
  if (const int error = ibv_post_send(own_ends.at(words.count), &request, &rejected)) return {0, error};
  ibv_wc completion{};
  while (ibv_poll_cq(context->cq(), 1, &completion) == 0) usleep(1000);
  return {completion.status};
}

sockaddr_in address_in(const Words& words) {
  return {AF_INET, htons(static_cast<std::uint16_t>(words.count)), {inet_addr(words.kind.c_str())}};
}

rdma_cm_id* new_id() {
  if (channel == nullptr) channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  return channel != nullptr && rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0 ? id : nullptr;
}

// False unless the next event is that one. errno is then its status, or ECONNREFUSED for a rejection.
bool awaits(rdma_cm_event_type wanted, rdma_cm_id** id = nullptr) {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel, &event) != 0) return false;
  const rdma_cm_event seen = *event;
  rdma_ack_cm_event(event);
  if (id != nullptr) *id = seen.id;
  errno = seen.status < 0 ? -seen.status : ECONNREFUSED;
  return seen.event == wanted;
}

bool add_qp(rdma_cm_id* id) {
  ibv_qp_init_attr attributes{.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  return rdma_create_qp(id, nullptr, &attributes) == 0;
}

// "cm-listen ADDRESS PORT"
Answer cm_listen(const Words& words) {
  sockaddr_in own = address_in(words);
  rdma_cm_id* id = new_id();
  return outcome(id != nullptr && rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&own)) == 0 &&
                 rdma_listen(id, 4) == 0);
}

// "cm-answer accept|reject"
Answer cm_answer(const Words& words) {
  rdma_cm_id* id = nullptr;
  if (!awaits(RDMA_CM_EVENT_CONNECT_REQUEST, &id)) return outcome(false);
  if (words.kind == "reject") return outcome(rdma_reject(id, nullptr, 0) == 0);
  return outcome(add_qp(id) && rdma_accept(id, nullptr) == 0 && awaits(RDMA_CM_EVENT_ESTABLISHED));
}

// "cm-connect ADDRESS PORT PRIVATE_BYTES"
Answer cm_connect(const Words& words) {
  sockaddr_in peer = address_in(words);
  rdma_conn_param parameters{.private_data = Context::memory(),
                             .private_data_len = static_cast<std::uint8_t>(words.detail)};
  rdma_cm_id* id = new_id();
  return outcome(id != nullptr && rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), 500) == 0 &&
                 awaits(RDMA_CM_EVENT_ADDR_RESOLVED) && rdma_resolve_route(id, 500) == 0 &&
                 awaits(RDMA_CM_EVENT_ROUTE_RESOLVED) && add_qp(id) && rdma_connect(id, &parameters) == 0 &&
                 awaits(RDMA_CM_EVENT_ESTABLISHED));
}

// "cm-binds ADDRESS COUNT": each to another port.
Answer cm_binds(const Words& words) {
  rdma_cm_id* id = new_id();
  return repeat(words.count, [&, port = 0]() mutable {
    sockaddr_in own = address_in({words.kind, 2000 + ++port % 60000});
    return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&own)) == 0;
  });
}

}  // namespace

Commands connection_commands() {
  return {
      {"end", make_end},
      {"link", link_end},
      {"transfer", transfer},
      {"cm-listen", cm_listen},
      {"cm-answer", cm_answer},
      {"cm-connect", cm_connect},
      {"cm-binds", cm_binds},
      {"cm-new",
       [](const Words& /*words*/) {
         channel = nullptr;
         return outcome(new_id() != nullptr);
       }},
      {"become", [](const Words& words) { return outcome(setuid(std::stoi(words.kind)) == 0); }},
      {"open-node",
       [](const Words& words) {
         return outcome(open(("/dev/infiniband/" + words.kind).c_str(), O_RDWR | O_CLOEXEC) >= 0);
       }},
      {"fail-now", [](const Words& /*words*/) -> Answer { _exit(1); }},
  };
}

}  // namespace rdmacg::puppet
