#include "daemon/devices/table_filler.h"

#include <rdma/mlx5_user_ioctl_cmds.h>

#include "host/devices.h"
#include "host/handles.h"

namespace rdmacg::daemon {

template <typename T>
T* TableFiller::keep(T* object, int (*destroy)(T*)) {
  if (object != nullptr) objects_.emplace_back([=] { destroy(object); });
  return object;
}

TableFiller::TableFiller(const std::string& device, Resource table)
    : table_(table), driver_(host::query_device(device).value_or(host::DeviceAnswer()).traits.driver) {
  const auto require = [&](const void* made, const char* what) {
    if (made == nullptr) throw std::runtime_error(system_failure("cannot {} on {}", what, device).value());
  };
  const host::VerbsDevices devices;
  errno = ENODEV;
  if (ibv_device* found = devices.named(device)) context_.reset(ibv_open_device(found));
  require(context_.get(), "open a context");
  if (table == Resource::qp || table == Resource::mr || table == Resource::srq)
    require(pd_ = keep(ibv_alloc_pd(context_.get()), ibv_dealloc_pd), "make a PD");
  if (table == Resource::qp)
    require(cq_ = keep(ibv_create_cq(context_.get(), 1, nullptr, nullptr, 0), ibv_destroy_cq), "make a CQ");
}

bool TableFiller::add() {
  const auto make = [&]() -> bool {
    ibv_srq_init_attr shared{.attr = {1, 1, 0}};
    // iWARP has only RC, and EFA no RC.
    ibv_qp_init_attr pair{
        .send_cq = cq_, .recv_cq = cq_, .cap = {1, 1, 1, 1, 0}, .qp_type = driver_ == "efa" ? IBV_QPT_UD : IBV_QPT_RC};
    switch (table_) {
      case Resource::pd:
        return keep(ibv_alloc_pd(context_.get()), ibv_dealloc_pd);
      case Resource::cq:
        return keep(ibv_create_cq(context_.get(), 1, nullptr, nullptr, 0), ibv_destroy_cq);
      case Resource::qp:
        return keep(ibv_create_qp(pd_, &pair), ibv_destroy_qp);
      case Resource::srq:
        return keep(ibv_create_srq(pd_, &shared), ibv_destroy_srq);
      case Resource::mr:
        // mlx5 keeps the keys of ended MRs for minutes. A window takes one too, and gives it back at once.
        if (host::table_of(driver_, Resource::fmr) == table_)
          return keep(ibv_alloc_mw(pd_, IBV_MW_TYPE_2), ibv_dealloc_mw);
        return keep(ibv_reg_mr(pd_, &memory_, 1, int{IBV_ACCESS_LOCAL_WRITE}), ibv_dereg_mr);
      case Resource::uar:
        return host::take_doorbell_page(context_.get());
      default:
        errno = EOPNOTSUPP;
        return false;
    }
  };
  const bool is_made = make();
  made_ += is_made ? 1 : 0;
  return is_made;
}

Count TableFiller::held() const {
  if (table_ != Resource::uar) return made_;
  return host::count_handles(context_->cmd_fd, RDMA_DRIVER_MLX5, MLX5_IB_OBJECT_UAR).value_or(0);
}

bool is_table_full(const std::string& device, Resource table) {
  try {
    return !TableFiller(device, table).add();
  } catch (const std::runtime_error&) {
    return false;  // another table may be the full one
  }
}

}  // namespace rdmacg::daemon
