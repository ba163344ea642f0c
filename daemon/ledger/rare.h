#pragma once

#include <memory>

#include "protocol/resource.h"

namespace rdmacg::ledger {

// A value for each resource, where nearly always all are zero or empty. They then take the room of a pointer.
template <typename T>
class Rare {
 public:
  T operator[](Resource resource) const { return values_ ? (*values_)[resource] : T{}; }

  void set(Resource resource, T value) {
    if (value == (*this)[resource]) return;
    if (!values_) values_ = std::make_unique<PerResource<T>>();
    (*values_)[resource] = value;
    if (*values_ == PerResource<T>{}) values_.reset();
  }

 private:
  std::unique_ptr<PerResource<T>> values_;
};

}  // namespace rdmacg::ledger
