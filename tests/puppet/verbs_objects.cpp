#include "tests/puppet/verbs_objects.h"

#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include <array>
#include <stdexcept>

#include "tests/puppet/qp_steps.h"

namespace rdmacg::puppet {
namespace {

constexpr int kIpv4Gid = 1;

template <auto Destroy, typename T>
Object object(T* pointer) {
  return {pointer, [](void* made) { return Destroy(static_cast<T*>(made)); }};
}

template <typename Attributes>
Attributes queue_pair_on(ibv_cq* cq) {
  return {.send_cq = cq, .recv_cq = cq, .cap = {4, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
}

// A firmware command starts with its opcode, big-endian. A memory key's access mode is split over two bytes.
Object make_devx(ibv_context* context, long opcode, long key_mode) {
  std::array<unsigned char, 272> in{static_cast<unsigned char>(opcode >> 8), static_cast<unsigned char>(opcode)};
  in[16] = key_mode & 0x1c;
  in[18] = key_mode & 3;
  std::array<unsigned char, 16> out{};
  return object<mlx5dv_devx_obj_destroy>(mlx5dv_devx_obj_create(context, in.data(), in.size(), out.data(), out.size()));
}

}  // namespace

ibv_context* open_device(const std::string& name) {
  ibv_device** const devices = ibv_get_device_list(nullptr);
  ibv_device** device = devices;
  while (device != nullptr && *device != nullptr && name != ibv_get_device_name(*device)) ++device;
  errno = ENODEV;
  ibv_context* const opened = device != nullptr && *device != nullptr ? ibv_open_device(*device) : nullptr;
  const int error = errno;
  if (devices != nullptr) ibv_free_device_list(devices);
  errno = error;
  return opened;
}

bool Context::prepare() {
  ibv_query_gid(verbs_, 1, kIpv4Gid, &gid_);
  if (pd_ == nullptr) pd_ = ibv_alloc_pd(verbs_);
  if (pd_ != nullptr && cq_ == nullptr) cq_ = ibv_create_cq(verbs_, 4, nullptr, nullptr, 0);
  return cq_ != nullptr;
}

void* Context::memory() {
  static void* const kMemory = mmap(nullptr, 64 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return kMemory;
}

ibv_ah_attr Context::own_address() const {
  return {.grh = {.dgid = gid_, .sgid_index = kIpv4Gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
}

Object Context::make(const std::string& kind, long detail) const {
  if (kind == "hca_handle") return object<ibv_close_device>(ibv_open_device(verbs_->device));
  if (kind == "pd" || kind == "hca_object") return object<ibv_dealloc_pd>(ibv_alloc_pd(verbs_));
  if (kind == "cq" || kind == "bad_cq")
    return object<ibv_destroy_cq>(ibv_create_cq(verbs_, kind == "cq" ? 1 : 1 << 30, nullptr, nullptr, 0));
  if (kind == "mr" || kind == "mr_mem")
    return object<ibv_dereg_mr>(ibv_reg_mr(pd(), memory(), detail, int{IBV_ACCESS_LOCAL_WRITE}));
  if (kind == "reserved-mr") {
    // A GPU's memory has such addresses in the process.
    void* const range = mmap(nullptr, detail, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return object<ibv_dereg_mr>(ibv_reg_mr(pd(), range, detail, int{IBV_ACCESS_LOCAL_WRITE}));
  }
  if (kind == "fmr") return object<ibv_dealloc_mw>(ibv_alloc_mw(pd(), IBV_MW_TYPE_2));
  if (kind == "mw") return object<ibv_dealloc_mw>(ibv_alloc_mw(pd(), IBV_MW_TYPE_1));
  if (kind == "xrcd") {
    ibv_xrcd_init_attr attributes{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, 0};
    return object<ibv_close_xrcd>(ibv_open_xrcd(verbs_, &attributes));
  }
  if (kind == "ah") {
    ibv_ah_attr address = own_address();
    return object<ibv_destroy_ah>(ibv_create_ah(pd(), &address));
  }
  if (kind == "srq") {
    ibv_srq_init_attr attributes{.attr = {1, 1, 0}};
    return object<ibv_destroy_srq>(ibv_create_srq(pd(), &attributes));
  }
  if (kind == "cq_ex") {
    ibv_cq_init_attr_ex attributes{.cqe = 1};
    return object<ibv_destroy_cq>(ibv_cq_ex_to_cq(ibv_create_cq_ex(verbs_, &attributes)));
  }
  if (kind == "qp_ex") {
    auto attributes = queue_pair_on<ibv_qp_init_attr_ex>(cq());
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.pd = pd();
    attributes.send_ops_flags = IBV_QP_EX_WITH_SEND;
    return object<ibv_destroy_qp>(ibv_create_qp_ex(verbs_, &attributes));
  }
  auto attributes = queue_pair_on<ibv_qp_init_attr>(cq());
  return kind == "qp" ? object<ibv_destroy_qp>(ibv_create_qp(pd(), &attributes)) : make_mlx5(kind, detail);
}

Object Context::make_mlx5(const std::string& kind, long detail) const {
  constexpr long kCreateMkey = 0x200;
  if (kind == "devx") return make_devx(verbs_, detail, 0);
  if (kind == "devx-key") return make_devx(verbs_, kCreateMkey, detail);
  if (kind == "umem") {
    return object<mlx5dv_devx_umem_dereg>(mlx5dv_devx_umem_reg(verbs_, memory(), detail, IBV_ACCESS_LOCAL_WRITE));
  }
  if (kind == "uar") return {mlx5dv_devx_alloc_uar(verbs_, MLX5DV_UAR_ALLOC_TYPE_BF), nullptr};
  if (kind != "indirect-key") throw std::invalid_argument("no such kind: " + kind);
  mlx5dv_mkey_init_attr attributes{.pd = pd(), .create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, .max_entries = 4};
  return object<mlx5dv_destroy_mkey>(mlx5dv_create_mkey(&attributes));
}

bool Context::set_up_loopback() {
  channel_ = ibv_create_comp_channel(verbs_);
  event_cq_ = ibv_create_cq(verbs_, 8, this, channel_, 0);
  auto attributes = queue_pair_on<ibv_qp_init_attr>(event_cq_);
  loopback_ = ibv_create_qp(pd_, &attributes);
  region_ = ibv_reg_mr(pd_, memory(), 8192, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_MW_BIND);
  window_ = ibv_alloc_mw(pd_, IBV_MW_TYPE_2);
  if (loopback_ == nullptr || region_ == nullptr || window_ == nullptr) return false;

  ibv_qp_attr state{.path_mtu = IBV_MTU_1024,
                    .dest_qp_num = loopback_->qp_num,
                    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                    .ah_attr = own_address(),
                    .max_rd_atomic = 1,
                    .max_dest_rd_atomic = 1,
                    .min_rnr_timer = 12,
                    .port_num = 1,
                    .timeout = 20,
                    .retry_cnt = 7,
                    .rnr_retry = 7};
  return bring_to_rts(loopback_, state);
}

// By way of a completion event, which must carry the CQ and the context that it was made with.
bool Context::post_and_wait(ibv_send_wr request) {
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* rejected = nullptr;
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  if (ibv_req_notify_cq(event_cq_, 0) != 0 || ibv_post_send(loopback_, &request, &rejected) != 0 ||
      ibv_get_cq_event(channel_, &cq, &cq_context) != 0)
    return false;
  ibv_ack_cq_events(cq, 1);
  ibv_wc completion{};
  return cq == event_cq_ && cq_context == this && ibv_poll_cq(cq, 1, &completion) == 1 &&
         completion.status == IBV_WC_SUCCESS;
}

bool Context::bind_window(std::uint32_t key) {
  ibv_send_wr bind{.opcode = IBV_WR_BIND_MW};
  bind.bind_mw = {window_, key, {region_, reinterpret_cast<std::uintptr_t>(memory()), 4096, IBV_ACCESS_REMOTE_WRITE}};
  ibv_send_wr invalidate{.opcode = IBV_WR_LOCAL_INV};
  invalidate.invalidate_rkey = key;
  if (!post_and_wait(bind)) return false;
  window_->rkey = key;
  return post_and_wait(invalidate);
}

bool Context::exercise(const std::string& what) {
  if (what == "setup") return set_up_loopback();
  if (what == "resize") return ibv_resize_cq(event_cq_, 256) == 0 && event_cq_->cqe >= 256;
  if (what == "rebind") return bind_window(ibv_inc_rkey(window_->rkey)) && bind_window(ibv_inc_rkey(window_->rkey));
  ibv_sge source{reinterpret_cast<std::uintptr_t>(memory()), 8, region_->lkey};
  ibv_send_wr write{.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  write.wr.rdma = {source.addr + 4096, region_->rkey};
  return what == "events" && post_and_wait(write);
}

}  // namespace rdmacg::puppet
