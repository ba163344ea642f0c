// The adapter's structures are big-endian strings of bits. Offsets here count bits, as in the kernel's mlx5_ifc.h.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace rdmacg::connectx {

using Bytes = std::vector<std::uint8_t>;

struct Field {
  std::size_t first;
  std::size_t bits;
};

// For what the driver or a program has got wrong, such as an unknown key or a short command.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Bits {
 public:
  Bits(std::span<std::uint8_t> bytes) : bytes_(bytes) {}
  Bits(Bytes& bytes) : bytes_(bytes) {}

  [[nodiscard]] std::span<std::uint8_t> bytes() const { return bytes_; }
  [[nodiscard]] Bits from(std::size_t first) const { return {bytes_.subspan(checked(first) / 8)}; }

  std::uint64_t operator[](Field field) const {
    std::uint64_t value = 0;
    for (std::size_t bit = field.first, end = checked(bit + field.bits); bit < end; ++bit)
      value = value << 1 | (bytes_[bit / 8] >> (7 - bit % 8) & 1);
    return value;
  }

  void set(Field field, std::uint64_t value) const {
    for (std::size_t bit = checked(field.first + field.bits); bit-- > field.first; value >>= 1)
      bytes_[bit / 8] = (bytes_[bit / 8] & ~(0x80 >> bit % 8)) | (value & 1) << (7 - bit % 8);
  }

  // The rest, as a list of 64-bit addresses.
  [[nodiscard]] std::vector<std::uint64_t> words() const {
    std::vector<std::uint64_t> words(bytes_.size() / 8);
    for (std::size_t each = 0; each < words.size(); ++each) words[each] = (*this)[{64 * each, 64}];
    return words;
  }

 private:
  [[nodiscard]] std::size_t checked(std::size_t end) const {
    if (end > 8 * bytes_.size()) throw Fault("a field lies past the end");
    return end;
  }

  std::span<std::uint8_t> bytes_;
};

}  // namespace rdmacg::connectx
