#pragma once

#include "base/text.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {

inline Reply make_reply(Verdict verdict, std::string_view line = "", Resource resource = Resource::other) {
  Reply reply{.verdict = verdict, .resource = static_cast<std::uint32_t>(resource)};
  printable(line).copy(reply.line.data(), reply.line.size() - 1);
  return reply;
}

// Keeps the end of a path that would crowd the figures out of a reply, however it is escaped.
inline std::string shortened(std::string_view path) {
  constexpr std::size_t kRoom = 768;
  if (printable(path).size() <= kRoom) return std::string(path);
  return "..." + from_bytes(path.substr(path.size() - kRoom / 4));
}

}  // namespace rdmacg::daemon
