#pragma once

#include <fcntl.h>

#include <functional>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace rdmacg {

// Stops after `max_bytes`, so ask for one more than you accept.
Result<std::string> read_fd(int fd, std::size_t max_bytes);
Result<std::string> read_file(const std::string& path, int folder = AT_FDCWD, std::size_t max_bytes = 64 << 20);

// Without the line's end; empty if it cannot be read. For the kernel's one-value files.
std::string read_value(const std::string& path, int folder = AT_FDCWD);
Result<> write_value(const std::string& path, std::string_view value);

// Readers see the old contents or the new, also after a crash.
Result<> replace_file(const std::string& path, std::string_view contents, mode_t mode);
// The same for contents that come in pieces, which `produce` hands to its argument.
using WritePiece = std::function<void(std::string_view)>;
Result<> replace_file(const std::string& path, const std::function<void(const WritePiece&)>& produce, mode_t mode);

bool file_exists(const std::string& path);

// Empty if there is no such link.
std::string read_link(const std::string& path, int folder = AT_FDCWD);

enum class Entries { all, folders };

// In no order, and empty if the folder cannot be read.
std::vector<std::string> list_folder(const std::string& path, int folder = AT_FDCWD, Entries which = Entries::all);

// To the hard limit.
void raise_descriptor_limit();

// As text; see from_bytes.
std::string host_name();

}  // namespace rdmacg
