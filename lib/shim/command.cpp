#include "shim/command.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <iterator>
#include <span>

#include "uverbs/argument_table.h"

namespace rdmacg::shim {
namespace {

using namespace uverbs;

// A native handle is a 64-bit field of which Command::handle() reads the first half.
static_assert(std::endian::native == std::endian::little);

constexpr std::uint16_t kWriteRequest = 0;
constexpr std::uint16_t kWriteResponse = 1;
constexpr std::uint16_t kWriteNumber = 2;
constexpr std::uint32_t kWriteExtendedFlag = 0x8000'0000;
constexpr std::uint32_t kAccessOnDemand = 0x40;

constexpr auto kWriteEffects = [] {
  std::array<std::array<Effect, kLastExtendedCommand + 1>, 2> effects{};
  for (std::size_t i = 0; i <= kLastWriteCommand; ++i) effects[0][i] = kPasses;
  for (Effect& effect : effects[1]) effect = kPasses;
  for (const WriteCommand& command : kWriteCommands)
    effects[command.number / kEx][command.number % kEx] = command.effect;
  return effects;
}();

struct Bytes {
  const unsigned char* data = nullptr;
  std::size_t size = 0;

  [[nodiscard]] const unsigned char* at(std::size_t offset, std::size_t length) const {
    return data != nullptr && offset + length <= size ? data + offset : nullptr;
  }

  // Zero where the buffer is too short.
  template <typename T>
  [[nodiscard]] T read(std::size_t offset = 0) const {
    T value{};
    if (const unsigned char* source = at(offset, sizeof value)) std::memcpy(&value, source, sizeof value);
    return value;
  }
};

const ib_uverbs_attr* find(const ib_uverbs_ioctl_hdr& header, std::uint16_t id) {
  for (const ib_uverbs_attr& attribute : std::span(&header.attrs[0], header.num_attrs)) {
    if (attribute.attr_id == id) return &attribute;
  }
  return nullptr;
}

Bytes output(const ib_uverbs_ioctl_hdr& header, std::uint16_t id) {
  const ib_uverbs_attr* attribute = find(header, id);
  if (attribute == nullptr) return {};
  return {reinterpret_cast<const unsigned char*>(attribute->data), attribute->len};
}

// An input of up to 8 bytes lies in the attribute itself.
Bytes input(const ib_uverbs_ioctl_hdr& header, std::uint16_t id) {
  const ib_uverbs_attr* attribute = find(header, id);
  if (attribute == nullptr) return {};
  const bool is_inline = attribute->len <= sizeof attribute->data;
  return {is_inline ? reinterpret_cast<const unsigned char*>(&attribute->data)
                    : reinterpret_cast<const unsigned char*>(attribute->data),
          attribute->len};
}

// Read on first use, not in a constructor: another library's constructor may register memory before ours has run.
Count page_bytes() {
  static constinit std::atomic<Count> known{0};
  if (known.load(std::memory_order_relaxed) == 0) [[unlikely]] {
    known.store(static_cast<Count>(getpagesize()), std::memory_order_relaxed);
  }
  return known.load(std::memory_order_relaxed);
}

void set_range(Command& command, std::uint64_t start, std::uint64_t length, std::uint32_t access) {
  command.on_demand = (access & kAccessOnDemand) != 0;
  const auto page_mask = page_bytes() - 1;
  if (length != 0 && length < kMaxRangeBytes) command.bytes = ((start & page_mask) + length + page_mask) & ~page_mask;
}

// Address, length and access flags are three attributes in a row. A dma-buf pins none of the job's memory.
void set_native_range(Command& command, const ib_uverbs_ioctl_hdr& header, std::uint16_t first, std::uint16_t dmabuf) {
  if (find(header, dmabuf) != nullptr) return;
  set_range(command, input(header, first).read<std::uint64_t>(),
            input(header, static_cast<std::uint16_t>(first + 1)).read<std::uint64_t>(),
            input(header, static_cast<std::uint16_t>(first + 2)).read<std::uint32_t>());
}

Resource devx_kind(Bytes mailbox) {
  const auto opcode = __builtin_bswap16(mailbox.read<std::uint16_t>());
  if (opcode == kDevxCreateMkey) {
    constexpr int kListOfKeys = 2;
    constexpr int kListOfFixedSizeKeys = 3;
    const int mode = (mailbox.read<std::uint8_t>(16) & 0x1c) | (mailbox.read<std::uint8_t>(18) & 3);
    return mode == kListOfKeys || mode == kListOfFixedSizeKeys ? Resource::fmr : Resource::mr;
  }
  for (const DevxOpcode& entry : kDevxOpcodes) {
    if (entry.opcode == opcode) return entry.kind;
  }
  return Resource::other;
}

Effect method_effect(const ib_uverbs_ioctl_hdr& header) {
  const std::size_t method = header.method_id;
  if (method < kMaxMethods) {
    return header.object_id < std::size(kCoreObjects) ? kCoreObjects[header.object_id][method] : Effect{};
  }
  if (method < kDriverSpace || method - kDriverSpace >= kMaxMethods) return {};
  for (const DriverObject& entry : kDriverObjects) {
    if (entry.object == header.object_id && static_cast<std::uint32_t>(entry.driver) == header.driver_id) {
      return entry.methods[method - kDriverSpace];
    }
  }
  return {};
}

bool has_handle(Action action) {
  return action == Action::create || action == Action::destroy || action == Action::reregister;
}

Command decode_native(const ib_uverbs_ioctl_hdr& header) {
  const Effect effect = method_effect(header);
  Command command{effect.action, effect.kind};
  if (!has_handle(effect.action)) return command;
  const ib_uverbs_attr* handle = find(header, header.method_id & kDriverSpace);
  if (handle == nullptr) return {};
  command.handle_at = &handle->data;
  if (effect.detail == Detail::none) return command;
  if (effect.detail == Detail::native_mr) set_native_range(command, header, 4, 7);
  if (effect.detail == Detail::devx_umem) set_native_range(command, header, kDriverSpace + 1, kDriverSpace + 6);
  if (effect.detail == Detail::devx_object) command.kind = devx_kind(input(header, kDriverSpace + 1));
  return command;
}

bool is_write(const ib_uverbs_ioctl_hdr& header) { return header.object_id == 0 && header.method_id == 0; }

struct WriteNumber {
  bool extended;
  std::uint32_t number;

  explicit WriteNumber(const ib_uverbs_attr& attribute)
      : extended((attribute.data & kWriteExtendedFlag) != 0),
        number(static_cast<std::uint32_t>(attribute.data) & ~kWriteExtendedFlag) {}
};

Command decode_write(const ib_uverbs_ioctl_hdr& header) {
  const ib_uverbs_attr* attribute = find(header, kWriteNumber);
  if (attribute == nullptr) return {};
  const auto [extended, number] = WriteNumber(*attribute);
  const Effect effect = number <= kLastExtendedCommand ? kWriteEffects[extended ? 1 : 0][number] : Effect{};
  Command command{effect.action, effect.kind};
  if (effect.action == Action::probe && input(header, kWriteRequest).size != 0) return {};
  if (!has_handle(effect.action)) return command;
  const Bytes with_handle =
      effect.action == Action::create ? output(header, kWriteResponse) : input(header, kWriteRequest);
  command.handle_at = with_handle.at(effect.handle_offset, sizeof(std::uint32_t));
  if (command.handle_at == nullptr) return {};

  if (effect.detail == Detail::write_mr) {
    const Bytes request = input(header, kWriteRequest);
    set_range(command, request.read<std::uint64_t>(8), request.read<std::uint64_t>(16),
              request.read<std::uint32_t>(36));
  } else if (effect.action == Action::reregister) {
    const auto flags = with_handle.read<std::uint32_t>(12);
    command.new_range = (flags & 1) != 0;
    command.new_access = (flags & 4) != 0;
    set_range(command, with_handle.read<std::uint64_t>(16), with_handle.read<std::uint64_t>(24),
              with_handle.read<std::uint32_t>(44));
  }
  return command;
}

}  // namespace

Command decode(const ib_uverbs_ioctl_hdr& header) {
  if (header.length != sizeof header + header.num_attrs * sizeof(ib_uverbs_attr)) return {};
  return is_write(header) ? decode_write(header) : decode_native(header);
}

CommandId identify(const ib_uverbs_ioctl_hdr& header) {
  CommandId id{static_cast<std::uint16_t>(header.driver_id), header.object_id, header.method_id, 0};
  if (const ib_uverbs_attr* attribute = is_write(header) ? find(header, kWriteNumber) : nullptr) {
    const auto [extended, number] = WriteNumber(*attribute);
    id.method = static_cast<std::uint16_t>(number % kEx | (extended ? kEx : 0));
    id.by_write = 1;
  }
  return id;
}

VerbArguments read_arguments(const ib_uverbs_ioctl_hdr& header) {
  CommandId id = identify(header);
  if (id.by_write != 0 || id.method < kDriverSpace) id.driver = 0;
  const auto as_number = [](CommandId each) { return std::bit_cast<std::uint64_t>(each); };
  const Form* form =
      std::ranges::find(kForms, as_number(id), [&](const Form& each) { return as_number(each.command); });
  VerbArguments arguments{};
  if (form == std::end(kForms)) return arguments;
  arguments.verb = static_cast<__u8>(form->verb);
  for (std::size_t slot = 0; slot < kArgumentSlots; ++slot) {
    const Source& source = form->sources[slot];
    // Only this errno says that the kernel has written the output.
    if (source.field == Field::none || (source.is_output && errno != EREMOTEIO)) continue;
    const Bytes bytes = source.is_output ? output(header, source.attribute) : input(header, source.attribute);
    if (const unsigned char* value = bytes.at(source.offset, source.size)) {
      arguments.fields[slot] = static_cast<__u8>(source.field);
      std::memcpy(&arguments.values[slot], value, source.size);
    }
  }
  return arguments;
}

}  // namespace rdmacg::shim
