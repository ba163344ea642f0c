// Makes one of each kind of verbs object, by name.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

namespace rdmacg::puppet {

struct Object {
  void* pointer = nullptr;
  int (*destroyer)(void*) = nullptr;

  explicit operator bool() const { return pointer != nullptr; }
  [[nodiscard]] int destroy() const { return destroyer(pointer); }
};

// Null with errno on failure.
ibv_context* open_device(const std::string& name);

class Context {
 public:
  explicit Context(ibv_context* verbs) : verbs_(verbs) {}

  // Makes the PD and the CQ that other objects need.
  bool prepare();
  bool unprepare() { return ibv_destroy_cq(cq_) == 0 && ibv_dealloc_pd(pd_) == 0; }

  // They are used while it has not been prepared.
  void fall_back_on(ibv_pd* pd, ibv_cq* cq) {
    other_pd_ = pd;
    other_cq_ = cq;
  }

  // `kind` is a resource key, another way to make one such as qp_ex or devx, or bad_cq, which the kernel rejects.
  // `detail` is a length in bytes, an opcode or a key's mode.
  [[nodiscard]] Object make(const std::string& kind, long detail) const;

  // "setup" makes what "resize", "events" and "rebind" use. Those make nothing, and say if they worked.
  bool exercise(const std::string& what);

  [[nodiscard]] ibv_context* verbs() const { return verbs_; }
  [[nodiscard]] ibv_pd* pd() const { return pd_ != nullptr ? pd_ : other_pd_; }
  [[nodiscard]] ibv_cq* cq() const { return cq_ != nullptr ? cq_ : other_cq_; }
  [[nodiscard]] ibv_ah_attr own_address() const;
  static void* memory();

 private:
  [[nodiscard]] Object make_mlx5(const std::string& kind, long detail) const;
  bool set_up_loopback();
  bool bind_window(std::uint32_t key);
  bool post_and_wait(ibv_send_wr request);

  ibv_context* verbs_;
  ibv_gid gid_{};
  ibv_pd* pd_ = nullptr;
  ibv_cq* cq_ = nullptr;
  ibv_pd* other_pd_ = nullptr;
  ibv_cq* other_cq_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* event_cq_ = nullptr;
  ibv_qp* loopback_ = nullptr;
  ibv_mr* region_ = nullptr;
  ibv_mw* window_ = nullptr;
};

}  // namespace rdmacg::puppet
