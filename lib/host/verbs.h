// What the trial, the self-test and the measuring of tables need of libibverbs and of mlx5's provider.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <span>
#include <string>

namespace rdmacg::host {

class VerbsDevices {
 public:
  [[nodiscard]] std::span<ibv_device*> all() const { return {list_.get(), static_cast<std::size_t>(count_)}; }
  // Null if there is none.
  [[nodiscard]] ibv_device* named(const std::string& name) const;

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_{ibv_get_device_list(&count_), ibv_free_device_list};
};

bool is_mlx5(ibv_device* device);

// The rest is only for mlx5. A failure sets errno.

// For a firmware command that takes no argument.
void* make_devx_object(ibv_context* context, std::uint16_t opcode);
int destroy_devx_object(void* object);
// It lasts as long as the context. The provider's own call can give one page many times.
bool take_doorbell_page(ibv_context* context);

}  // namespace rdmacg::host
