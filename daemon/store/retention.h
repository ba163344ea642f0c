#pragma once

#include <cstddef>

namespace rdmacg::store {

// How much history is kept. Finished groups and events are counted apart.
struct Retention {
  int days = 90;
  std::size_t rows = 200'000;
  std::size_t rows_per_user = 20'000;
};

}  // namespace rdmacg::store
