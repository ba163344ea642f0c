// Takes entries of one of a device's tables, with the smallest objects that there are, and gives them back at its end.
#pragma once

#include <functional>
#include <vector>

#include "base/result.h"
#include "host/verbs.h"
#include "protocol/resource.h"

namespace rdmacg::daemon {

class TableFiller {
 public:
  // Throws if the device cannot be opened, or cannot make what that kind of object rests on.
  TableFiller(const std::string& device, Resource table);

  [[nodiscard]] const std::string& driver() const { return driver_; }
  // False, with errno, if it is refused.
  bool add();
  // Of the table, with what the provider has taken unasked.
  [[nodiscard]] Count held() const;

 private:
  template <typename T>
  T* keep(T* object, int (*destroy)(T*));

  // Destroys the newest first.
  struct Objects : std::vector<std::function<void()>> {
    ~Objects() {
      for (; !empty(); pop_back()) back()();
    }
  };

  Resource table_;
  std::string driver_;
  std::unique_ptr<ibv_context, int (*)(ibv_context*)> context_{nullptr, ibv_close_device};
  Objects objects_;
  ibv_pd* pd_ = nullptr;
  ibv_cq* cq_ = nullptr;
  Count made_ = 0;
  char memory_ = 0;
};

// Whether a context that holds nothing is refused one entry. It can block.
bool is_table_full(const std::string& device, Resource table);

}  // namespace rdmacg::daemon
