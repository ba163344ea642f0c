#include "tests/support/interface_check.h"

#include <fmt/format.h>

#include "base/text.h"

namespace rdmacg::test {

// "type NAME (FIELDS)", "error NAME (FIELDS)" and "method NAME(FIELDS) -> (FIELDS)", of which the last list counts.
InterfaceCheck::InterfaceCheck(std::string_view interface_text) {
  std::string name;
  for (const std::string_view line : split(interface_text, "\n")) {
    const auto words = split(line.substr(0, line.find('#')), " (),");
    for (std::size_t at = 0; at < words.size(); ++at) {
      if (at == 0 && (words[0] == "type" || words[0] == "method" || words[0] == "error")) name = words.at(1);
      if (words[at] == "->") types_[name].clear();
      if (words[at].ends_with(':')) types_[name][std::string(words[at], 0, words[at].size() - 1)] = words.at(at + 1);
    }
  }
  for (const auto& [type, fields] : types_) {
    for (const auto& [field, its_type] : fields) unseen_.insert(fmt::format("{}.{}", type, field));
  }
}

std::vector<std::string> InterfaceCheck::faults(const std::string& method, const Json& reply) {
  const std::string name = reply.value("error", method);
  check(name, name.substr(name.rfind('.') + 1), reply.value("parameters", Json()));
  return std::exchange(faults_, {});
}

void InterfaceCheck::check(const std::string& place, std::string_view type, const Json& value) {
  if (type.starts_with('?')) {
    if (!value.is_null()) check(place, type.substr(1), value);
  } else if ((type.starts_with("[]") && value.is_array()) || (type.starts_with("[string]") && value.is_object())) {
    for (const auto& [key, each] : value.items()) {
      check(fmt::format("{}[{}]", place, key), type.substr(type.find(']') + 1), each);
    }
  } else if (types_.contains(std::string(type)) && value.is_object()) {
    check_fields(place, std::string(type), value);
  } else if ((type != "int" || !value.is_number_integer() ||
              (value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX)) &&
             (type != "object" || !value.is_object()) && (type != "string" || !value.is_string()) &&
             (type != "bool" || !value.is_boolean())) {
    faults_.push_back(fmt::format("{} is {}, and no {}", place, to_text(value), type));
  }
}

void InterfaceCheck::check_fields(const std::string& place, const std::string& type, const Json& value) {
  for (const auto& [field, its_type] : types_.at(type)) {
    const Json each = value.value(field, Json());
    if (!each.empty()) unseen_.erase(fmt::format("{}.{}", type, field));
    check(fmt::format("{}.{}", place, field), its_type, each);
  }
  for (const auto& [field, each] : value.items()) {
    if (!types_.at(type).contains(field)) faults_.push_back(fmt::format("{}.{} is not declared", place, field));
  }
}

}  // namespace rdmacg::test
