#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace rdmacg {

using Json = nlohmann::json;

// Plain ASCII, so that it is as harmless on a terminal as in a parser.
inline std::string to_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// A missing key and null are the same.
template <typename T>
std::optional<T> optional_field(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  return found->get<T>();
}

inline std::string text_field(const Json& object, const char* key) {
  return optional_field<std::string>(object, key).value_or("");
}

}  // namespace rdmacg
