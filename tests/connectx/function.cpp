#include "tests/connectx/function.h"

#include <linux/vfio.h>

#include <cstring>
#include <utility>

namespace rdmacg::connectx {
namespace {

constexpr Field kCommandQueue{8 * 0x10, 52};
constexpr Field kQueueShape{8 * 0x17, 8};
constexpr std::uint64_t kCommandDoorbell = 0x18;
constexpr Field kHealthyVersion{8 * 0x230, 32};
constexpr Field kHeartbeat{8 * 0x1010, 32};

void put(Bytes& bytes, std::size_t at, std::initializer_list<std::uint8_t> values) {
  std::ranges::copy(values, &bytes.at(at));
}

}  // namespace

Function::Function(const std::string& socket, Firmware& firmware, std::uint16_t lid)
    : guest(socket), firmware_(firmware), lid_(lid) {
  put(configuration_, 0, {0xb3, 0x15, 0x1c, 0x10, 0, 0, 0x10, 0, 0, 0, 0x07, 0x02});  // a ConnectX-6 VF
  put(configuration_, 0x10, {0x0c});                                                  // BAR 0 has 64 bits
  put(configuration_, 0x34, {0x40});
  put(configuration_, 0x40, {0x11, 0, kVectors - 1, 0, 2, 0, 0, 0, 2, 8});  // MSI-X, with its table in BAR 2
  put(registers_, 0, {0, 43, 0, 20, 0, 5, 0x03, 0xe8});                     // firmware 20.43.1000, interface 5
  put(registers_, 0xff8, {0x20, 0, 0, 10, 0x20, 0, 0, 10});                 // a command may take 10 seconds

  guest.regions[0] = {32 << 20, [this](auto offset, auto into) { read_registers(offset, into); },
                      [this](auto offset, auto from) { write_registers(offset, from); }};
  guest.regions[2].size = 4096;
  const auto in_panel = [this](std::uint64_t offset, std::size_t size) {
    const std::span all(reinterpret_cast<std::uint8_t*>(&firmware_.panel), sizeof(Panel));
    return offset + size <= all.size() ? all.subspan(offset, size) : all.first(0);
  };
  guest.regions[kPanelBar] = {
      4096, [=](auto offset, auto into) { std::ranges::copy(in_panel(offset, into.size()), into.begin()); },
      [=](auto offset, auto from) {
        const auto part = in_panel(offset, from.size());
        std::ranges::copy(from.first(part.size()), part.begin());
      }};
  guest.regions[VFIO_PCI_CONFIG_REGION_INDEX] = {
      configuration_.size(),
      [this](auto offset, auto into) { std::memcpy(into.data(), &configuration_[offset], into.size()); },
      [this](auto offset, auto from) {
        if (offset == 4) std::memcpy(&configuration_[4], from.data(), std::min<std::size_t>(2, from.size()));
      }};
}

void Function::read_registers(std::uint64_t offset, std::span<std::uint8_t> into) {
  const Bits registers(registers_);
  registers.set(kQueueShape, 5 << 4 | 6);  // 32 slots of 64 bytes
  registers.set(kHeartbeat, registers[kHeartbeat] + 1);
  registers.set(kHealthyVersion, firmware_.panel.is_dead != 0 ? ~0U : 0);
  if (offset + into.size() <= registers_.size()) std::memcpy(into.data(), &registers_[offset], into.size());
}

void Function::write_registers(std::uint64_t offset, std::span<std::uint8_t> from) {
  const Bits value(from);
  if (offset == kCommandDoorbell) {
    for (std::uint32_t number = 0; number < 32; ++number) {
      if (value[{31 - number, 1}] != 0) run_command(number);
    }
  } else if (offset + from.size() <= registers_.size()) {
    std::memcpy(&registers_[offset], from.data(), from.size());
  } else if (offset % 4096 == 0x20 && from.size() == 8) {
    firmware_.queues.arm(value[{40, 24}], value[{8, 24}]);
  } else if (offset % 4096 >= 0x800 && offset % 256 == 0 && from.size() == 8) {
    firmware_.queues.send_from(value[{32, 24}]);
  }
}

// The first 16 bytes of a command or reply are in its slot, and the rest in a chain of mailboxes.
std::vector<std::span<std::uint8_t>> Function::parts_of(Bits first, std::uint64_t chain, std::size_t size) const {
  std::vector parts{first.bytes().first(16)};
  for (std::size_t at = 16; at < size; at += 512) {
    const std::span<std::uint8_t> mailbox = guest.memory(chain, 576);
    parts.push_back(mailbox.first(std::min<std::size_t>(512, size - at)));
    chain = Bits(mailbox)[{8 * 560, 64}];
  }
  return parts;
}

void Function::run_command(std::uint32_t number) {
  constexpr std::size_t kLongestFixedPart = 8192;
  constexpr std::uint64_t kCreateEq = 0x301;
  const Bits slot(guest.memory((Bits(registers_)[kCommandQueue] << 12) + 64 * number, 64));
  Bytes command;
  for (const auto part : parts_of(slot.from(8 * 16), slot[{64, 64}], slot[{32, 32}]))
    command.insert(command.end(), part.begin(), part.end());
  Bytes reply(std::max<std::size_t>(slot[{8 * 56, 32}], kLongestFixedPart));
  // The driver polls for the command that makes its queue for these events.
  const bool is_polled = Bits(command)[{0, 16}] == kCreateEq && Bits(command)[{0x2ff - kCommandDone, 1}] != 0;
  if (unanswered_ != 0 && firmware_.panel.failing_status != kNoAnswer)
    firmware_.queues.raise(guest, kCommandDone, {8 * 32, 32}, std::exchange(unanswered_, 0));
  if (!firmware_.execute(guest, lid_, command, reply)) return void(unanswered_ |= 1U << number);
  const std::uint8_t* next = reply.data();
  for (const auto part : parts_of(slot.from(8 * 32), slot[{8 * 48, 64}], slot[{8 * 56, 32}])) {
    std::memcpy(part.data(), next, part.size());
    next += part.size();
  }
  __atomic_store_n(&slot.bytes()[63], 0, __ATOMIC_RELEASE);
  if (!is_polled) firmware_.queues.raise(guest, kCommandDone, {8 * 32, 32}, 1U << number);
}

}  // namespace rdmacg::connectx
