// Makes one of each kind of verbs object, by name.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

namespace rdmacg::test {

struct Object {
  void* pointer = nullptr;
  int (*destroyer)(void*) = nullptr;

  explicit operator bool() const { return pointer != nullptr; }
  [[nodiscard]] int destroy() const { return destroyer(pointer); }
};

class Context {
 public:
  // Never freed, since tests end processes with their objects in place. Null with errno on failure.
  static Context* open(const std::string& device);

  // Makes the PD and the CQ that other objects need.
  bool prepare();
  bool unprepare() { return ibv_destroy_cq(cq_) == 0 && ibv_dealloc_pd(pd_) == 0; }

  // `kind` is a resource key, cq_ex, qp_ex, or bad_cq for one that the kernel rejects.
  [[nodiscard]] Object make(const std::string& kind, std::size_t bytes) const;

  // "setup" makes what "resize", "events" and "rebind" use. Those make nothing, and say if they worked.
  bool exercise(const std::string& what);

  [[nodiscard]] ibv_context* verbs() const { return verbs_; }
  [[nodiscard]] ibv_pd* pd() const { return pd_; }
  static void* memory();

 private:
  [[nodiscard]] ibv_ah_attr own_address() const;
  bool set_up_loopback();
  bool bind_window(std::uint32_t key);
  bool post_and_wait(ibv_send_wr request);

  ibv_context* verbs_ = nullptr;
  ibv_gid gid_{};
  ibv_pd* pd_ = nullptr;
  ibv_cq* cq_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* event_cq_ = nullptr;
  ibv_qp* loopback_ = nullptr;
  ibv_mr* region_ = nullptr;
  ibv_mw* window_ = nullptr;
};

}  // namespace rdmacg::test
