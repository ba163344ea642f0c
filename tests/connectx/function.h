// One PCI function: its configuration space, its command queue and its doorbells.
#pragma once

#include "tests/connectx/firmware.h"

namespace rdmacg::connectx {

class Function {
 public:
  Function(const std::string& socket, Firmware& firmware, std::uint16_t lid);
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  VfioUser guest;

 private:
  void read_registers(std::uint64_t offset, std::span<std::uint8_t> into);
  void write_registers(std::uint64_t offset, std::span<std::uint8_t> from);
  void run_command(std::uint32_t number);
  [[nodiscard]] std::vector<std::span<std::uint8_t>> parts_of(Bits first, std::uint64_t chain, std::size_t size) const;

  Firmware& firmware_;
  std::uint16_t lid_;
  std::uint32_t unanswered_ = 0;  // a bit for each slot
  Bytes configuration_ = Bytes(256);
  Bytes registers_ = Bytes(0x3000);  // the doorbell pages come after them
};

}  // namespace rdmacg::connectx
