// Checks Varlink replies against the text of their interface.
#pragma once

#include <map>
#include <set>

#include "base/json.h"

namespace rdmacg::test {

class InterfaceCheck {
 public:
  explicit InterfaceCheck(std::string_view interface_text);

  // Each way in which a whole reply, or an error, differs from what the interface says of that method.
  std::vector<std::string> faults(const std::string& method, const Json& reply);

  // "Type.field" for each field of a type, result or error that no reply has had a value for.
  [[nodiscard]] std::set<std::string> unseen() const { return unseen_; }

 private:
  void check(const std::string& place, std::string_view type, const Json& value);
  void check_fields(const std::string& place, const std::string& type, const Json& value);

  std::map<std::string, std::map<std::string, std::string>> types_;  // their fields' types
  std::set<std::string> unseen_;
  std::vector<std::string> faults_;
};

}  // namespace rdmacg::test
