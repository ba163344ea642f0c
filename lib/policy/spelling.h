// The form of one name in a cgroup's path, simple enough for the kernel meter to match too.
#pragma once

#include <bitset>
#include <span>
#include <string_view>
#include <vector>

namespace rdmacg::policy {

using ByteSet = std::bitset<256>;

// One byte of a set or, if it repeats, any number of them.
struct Piece {
  ByteSet bytes;
  bool repeats = false;
};

using Spelling = std::vector<Piece>;

ByteSet bytes_in(std::string_view alphabet);
// Those that a name can have, less these.
ByteSet bytes_but(std::string_view alphabet);

// `*` stands for any run of `wild`.
Spelling glob_spelling(std::string_view glob, const ByteSet& wild = bytes_but(""));

bool is_spelt(std::string_view name, std::span<const Piece> pieces);

}  // namespace rdmacg::policy
