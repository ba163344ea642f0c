// `export --to`: a folder to which each node appends what is new. docs/fleet.md describes its files.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace rdmacg::cli {

inline std::string users_folder(const std::string& feed) { return feed + "/users"; }
inline std::string user_folder(const std::string& feed, uid_t uid) {
  return users_folder(feed) + "/" + std::to_string(uid);
}

// Returns the exit status.
int append_to_feed(const std::string& folder, const std::optional<std::string>& node_name);

}  // namespace rdmacg::cli
