#include "policy/spelling.h"

namespace rdmacg::policy {

bool is_spelt(std::string_view name, std::span<const Piece> pieces) {
  for (; !pieces.empty(); name.remove_prefix(1)) {
    const Piece& piece = pieces.front();
    if (piece.repeats && is_spelt(name, pieces.subspan(1))) return true;
    if (name.empty() || !piece.bytes[static_cast<unsigned char>(name.front())]) return false;
    if (!piece.repeats) pieces = pieces.subspan(1);
  }
  return name.empty();
}

ByteSet bytes_in(std::string_view alphabet) {
  ByteSet bytes;
  for (const char each : alphabet) bytes.set(static_cast<unsigned char>(each));
  return bytes;
}

ByteSet bytes_but(std::string_view alphabet) { return ~bytes_in(alphabet).set(0).set('/'); }

Spelling glob_spelling(std::string_view glob, const ByteSet& wild) {
  Spelling spelling;
  for (const char& each : glob) spelling.push_back(each == '*' ? Piece{wild, true} : Piece{bytes_in({&each, 1})});
  return spelling;
}

}  // namespace rdmacg::policy
