// The steps that take an RC QP from RESET to RTS.
#pragma once

#include <infiniband/verbs.h>

namespace rdmacg::puppet {

struct QpStep {
  ibv_qp_state state;
  int mask;

  // Returns an errno.
  int take(ibv_qp* qp, ibv_qp_attr attributes) const {
    attributes.qp_state = state;
    return ibv_modify_qp(qp, &attributes, mask);
  }
};

inline constexpr QpStep kToInit{IBV_QPS_INIT, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS};
inline constexpr QpStep kToRtr{IBV_QPS_RTR, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                                IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER};
inline constexpr QpStep kToRts{IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};

inline bool bring_to_rts(ibv_qp* qp, const ibv_qp_attr& attributes) {
  return kToInit.take(qp, attributes) == 0 && kToRtr.take(qp, attributes) == 0 && kToRts.take(qp, attributes) == 0;
}

}  // namespace rdmacg::puppet
