// Keeps the kernel's rdma.max in step with the rules' backstops.
#pragma once

#include "daemon/core/rulebook.h"

namespace rdmacg::daemon {

class Backstop {
 public:
  Backstop(const host::Hierarchy& hierarchy, const host::Devices& devices, const Rulebook& rulebook);

  // Touches only values that a rule sets or that we set before. What it cannot do is left in
  // the group's backstop_problem. True if it wrote something.
  bool apply(Group& group) const;

 private:
  [[nodiscard]] bool has_backstop(const Group& group) const;
  [[nodiscard]] Result<> make_room(const Group& group) const;

  const host::Hierarchy& hierarchy_;
  const host::Devices& devices_;
  const Rulebook& rulebook_;
  bool has_controller_;
};

}  // namespace rdmacg::daemon
