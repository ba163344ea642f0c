// "try MISTAKE NUMBER": requests that a device rejects, as programs really make them.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "tests/puppet/puppet.h"
#include "tests/puppet/qp_steps.h"

namespace rdmacg::puppet {
namespace {

constexpr std::size_t kPage = 4096;

char* mapping(std::size_t pages, int protection = PROT_READ | PROT_WRITE, int flags = MAP_PRIVATE | MAP_ANONYMOUS,
              int fd = -1) {
  return static_cast<char*>(mmap(nullptr, pages * kPage, protection, flags, fd, 0));
}

bool pin(void* address, std::size_t length, int access = IBV_ACCESS_LOCAL_WRITE) {
  return ibv_reg_mr_iova2(context->pd(), address, length, reinterpret_cast<std::uintptr_t>(address), access) != nullptr;
}

bool make_cq(long entries, long vector = 0) {
  return ibv_create_cq(context->verbs(), static_cast<int>(entries), nullptr, nullptr, static_cast<int>(vector)) !=
         nullptr;
}

ibv_qp* make_qp(ibv_qp_cap sizes, ibv_qp_type type = IBV_QPT_RC) {
  ibv_qp_init_attr attributes{.send_cq = context->cq(), .recv_cq = context->cq(), .cap = sizes, .qp_type = type};
  return ibv_create_qp(context->pd(), &attributes);
}

bool make_srq(std::uint32_t requests, std::uint32_t segments) {
  ibv_srq_init_attr attributes{.attr = {requests, segments, 0}};
  return ibv_create_srq(context->pd(), &attributes) != nullptr;
}

bool make_ah(const std::function<void(ibv_ah_attr&)>& spoil) {
  ibv_ah_attr address = context->own_address();
  spoil(address);
  return ibv_create_ah(context->pd(), &address) != nullptr;
}

bool connect_qp(const std::function<void(ibv_ah_attr&)>& spoil) {
  ibv_qp* qp = make_qp({1, 1, 1, 1, 0});
  ibv_qp_attr state{.path_mtu = IBV_MTU_1024, .ah_attr = context->own_address(), .port_num = 1};
  spoil(state.ah_attr);
  kToInit.take(qp, state);
  errno = kToRtr.take(qp, state);
  return errno == 0;
}

// Takes a QP through so many good steps, and then makes the next with `spoil`, which returns the attr_mask.
bool misstep(int good_steps, const std::function<int(ibv_qp_attr&, int)>& spoil, ibv_qp_type type = IBV_QPT_RC) {
  constexpr std::array kSteps{kToInit, kToRtr, kToRts, QpStep{IBV_QPS_RTS, IBV_QP_STATE}};
  ibv_qp* qp = make_qp({1, 1, 1, 1, 0}, type);
  ibv_qp_attr state{.path_mtu = IBV_MTU_1024, .ah_attr = context->own_address(), .port_num = 1};
  for (int step = 0; step <= good_steps; ++step) {
    state.qp_state = kSteps.at(step).state;
    const int mask = kSteps.at(step).mask;
    errno = ibv_modify_qp(qp, &state, step == good_steps ? spoil(state, mask) : mask);
  }
  return errno == 0;
}

// The same with one value set.
template <auto Member, int GoodSteps>
bool misset(std::uint32_t value) {
  return misstep(GoodSteps, [=](ibv_qp_attr& state, int mask) {
    state.*Member = static_cast<std::remove_reference_t<decltype(state.*Member)>>(value);
    return mask;
  });
}

template <int GoodSteps, ibv_qp_type Type = IBV_QPT_RC>
bool flip_attributes(std::uint32_t flipped) {
  return misstep(
      GoodSteps, [=](ibv_qp_attr& /*state*/, int mask) { return mask ^ static_cast<int>(flipped); }, Type);
}

bool pin_part_of_huge_page(std::uint32_t /*unused*/) {
  return pin(mapping(512, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB) + kPage, kPage);
}

// A GPU's driver maps its memory as the kernel does a page of /dev/mem: with no page behind it to pin.
bool pin_device_memory(std::uint32_t /*unused*/) {
  return pin(mapping(1, PROT_READ | PROT_WRITE, MAP_SHARED, open("/dev/mem", O_RDWR | O_CLOEXEC)), kPage);
}

bool pin_past_the_end(std::uint32_t pages) {
  char* memory = mapping(pages + 1);
  munmap(memory + pages * kPage, kPage);
  return pin(memory, (pages + 1) * kPage);
}

bool pin_short_file(std::uint32_t pages) {
  return pin(mapping(pages, PROT_READ | PROT_WRITE, MAP_SHARED, memfd_create("segment", MFD_CLOEXEC)), pages * kPage);
}

bool make_channels(std::uint32_t count) {
  while (count != 0 && ibv_create_comp_channel(context->verbs()) != nullptr) --count;
  return count == 0;
}

// Until the process has as many mappings as it may.
bool use_up_mappings(std::uint32_t /*unused*/) {
  for (int turn = 0; mapping(1, turn % 2 == 0 ? PROT_NONE : PROT_READ) != MAP_FAILED; ++turn) {
  }
  return make_cq(1);
}

Answer try_mistake(const Words& words) {
  using Number = std::uint32_t;
  static const std::map<std::string, bool (*)(Number)> kMistakes{
      {"cqe", [](Number n) { return make_cq(n); }},
      {"vector", [](Number n) { return make_cq(1, n); }},
      {"send-wr",
       [](Number n) {
         return make_qp({n, 1, 1, 1, 0}) != nullptr;
       }},
      {"recv-wr",
       [](Number n) {
         return make_qp({1, n, 1, 1, 0}) != nullptr;
       }},
      {"sge",
       [](Number n) {
         return make_qp({1, 1, n, 1, 0}) != nullptr;
       }},
      {"inline",
       [](Number n) {
         return make_qp({128, 1, 1, 1, n}) != nullptr;
       }},
      {"qp-type",
       [](Number n) {
         return make_qp({1, 1, 1, 1, 0}, static_cast<ibv_qp_type>(n)) != nullptr;
       }},
      {"srq-wr", [](Number n) { return make_srq(n, 1); }},
      {"srq-sge", [](Number n) { return make_srq(1, n); }},
      {"access", [](Number n) { return pin(mapping(1), kPage, static_cast<int>(n)); }},
      {"protection", [](Number n) { return pin(mapping(1, static_cast<int>(n)), kPage); }},
      {"negative-length", [](Number n) { return pin(mapping(1), -std::size_t{n}); }},
      {"connect-unset", [](Number) { return connect_qp([](ibv_ah_attr& to) { to.grh.dgid = {}; }); }},
      {"past-the-end", pin_past_the_end},
      {"short-file", pin_short_file},
      {"device-memory", pin_device_memory},
      {"peer", [](Number n) { return make_ah([=](ibv_ah_attr& to) { to.grh.dgid.raw[15] = n & 0xff; }); }},
      {"no-grh", [](Number) { return make_ah([](ibv_ah_attr& to) { to.is_global = 0; }); }},
      {"port", [](Number n) { return make_ah([=](ibv_ah_attr& to) { to.port_num = n & 0xff; }); }},
      {"connect-gid", [](Number n) { return connect_qp([=](ibv_ah_attr& to) { to.grh.sgid_index = n & 0xff; }); }},
      {"connect-peer", [](Number n) { return connect_qp([=](ibv_ah_attr& to) { to.grh.dgid.raw[15] = n & 0xff; }); }},
      {"connect-no-grh", [](Number) { return connect_qp([](ibv_ah_attr& to) { to.is_global = 0; }); }},
      {"reads", misset<&ibv_qp_attr::max_rd_atomic, 2>},
      {"timeout", misset<&ibv_qp_attr::timeout, 2>},
      {"mtu", misset<&ibv_qp_attr::path_mtu, 1>},
      {"qp-port", misset<&ibv_qp_attr::port_num, 0>},
      {"state", misset<&ibv_qp_attr::qp_state, 0>},
      {"to-init", flip_attributes<0>},
      {"to-rtr", flip_attributes<1>},
      {"to-rts", flip_attributes<2>},
      {"in-rts", flip_attributes<3>},
      {"ud-to-init", flip_attributes<0, IBV_QPT_UD>},
      {"huge-page", pin_part_of_huge_page},
      {"channels", make_channels},
      {"mappings", use_up_mappings},
  };
  return outcome(kMistakes.at(words.kind)(static_cast<Number>(words.count)));
}

}  // namespace

Commands mistake_commands() { return {{"try", try_mistake}}; }

}  // namespace rdmacg::puppet
