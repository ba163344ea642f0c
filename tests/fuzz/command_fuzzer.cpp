// A uverbs ioctl whose attributes say anything, but whose pointers lead to buffers of the stated size.
#include <fuzzer/FuzzedDataProvider.h>
#include <unistd.h>

#include "require.h"
#include "shim/command.h"
#include "uverbs/command_table.h"

namespace rdmacg::fuzz {
namespace {

// Mostly a small number in the core's or a driver's namespace.
std::uint16_t consume_id(FuzzedDataProvider& input) {
  const auto byte = input.ConsumeIntegral<std::uint8_t>();
  if (byte == 0xff) return input.ConsumeIntegral<std::uint16_t>();
  return static_cast<std::uint16_t>((byte & 0x1f) | ((byte & 0x80) != 0 ? uverbs::kDriverSpace : 0));
}

void run(FuzzedDataProvider& input) {
  const auto count = input.ConsumeIntegralInRange<std::uint16_t>(0, 8);
  const std::size_t length = sizeof(ib_uverbs_ioctl_hdr) + count * sizeof(ib_uverbs_attr);
  std::vector<std::uint64_t> memory(length / sizeof(std::uint64_t));
  auto& header = *reinterpret_cast<ib_uverbs_ioctl_hdr*>(memory.data());
  header.length = static_cast<std::uint16_t>(length);
  header.num_attrs = input.ConsumeBool() ? input.ConsumeIntegral<std::uint8_t>() : count;
  header.object_id = consume_id(input);
  header.method_id = consume_id(input);
  header.driver_id = consume_id(input);

  // Each buffer is an allocation of its own, so that AddressSanitizer sees a read past its end.
  std::vector<std::vector<std::uint8_t>> buffers(count);
  for (std::size_t i = 0; i < count; ++i) {
    ib_uverbs_attr& attribute = header.attrs[i];
    attribute.attr_id = consume_id(input);
    buffers[i] = input.ConsumeBytes<std::uint8_t>(input.ConsumeIntegral<std::uint8_t>());
    attribute.len = static_cast<std::uint16_t>(buffers[i].size());
    const bool is_response = header.object_id == 0 && header.method_id == 0 && attribute.attr_id == 1;
    if (attribute.len <= sizeof attribute.data && !is_response) {
      attribute.data = input.ConsumeIntegral<std::uint64_t>();
    } else if (input.ConsumeBool()) {
      attribute.data = reinterpret_cast<std::uintptr_t>(buffers[i].data());
    }
  }

  const shim::Command command = shim::decode(header);
  require(index_of(command.kind) < kResourceCount, "the kind is a resource");
  require(command.bytes < 2 * shim::kMaxRangeBytes, "the size fits a handle's record");
  require(command.bytes % static_cast<Count>(getpagesize()) == 0, "the size is in whole pages");
  using enum shim::Action;
  if (command.action == unknown) require(shim::identify(header).object == header.object_id, "it can be named");
  if (command.action == create || command.action == destroy || command.action == reregister) {
    [[maybe_unused]] const volatile std::uint32_t handle = command.handle();
  }
}

}  // namespace
}  // namespace rdmacg::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  rdmacg::fuzz::run(input);
  return 0;
}
