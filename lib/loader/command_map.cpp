#include "loader/command_map.h"

#include <algorithm>
#include <bit>

#include "uverbs/argument_table.h"

namespace rdmacg::loader {
namespace {

using namespace uverbs;

static_assert(static_cast<int>(Detail::devx_object) == bpf::kDevxObject);
static_assert(kLastExtendedCommand < bpf::kWriteNumbers && kMaxMethods <= bpf::kMethodIds);
static_assert(std::size(kCoreObjects) <= bpf::kCoreObjectIds && std::size(kDriverObjects) <= bpf::kDriverRows);
static_assert(std::size(kDevxOpcodes) <= bpf::kOpcodeRows && std::size(kForms) <= bpf::kFormRows);

bpf::Effect converted(const Effect& effect) {
  const Resource kind = effect.action == Action::open ? Resource::hca_handle : effect.kind;
  return {static_cast<__u8>(action_of(effect.action)), static_cast<__u8>(kind), static_cast<__u8>(effect.detail)};
}

}  // namespace

bpf::CommandTable command_map() {
  bpf::CommandTable table{};
  std::fill_n(&table.writes[0], kLastWriteCommand + 1, converted(kPasses));
  std::fill_n(&table.writes[bpf::kWriteNumbers], kLastExtendedCommand + 1, converted(kPasses));
  for (const auto& [number, effect] : kWriteCommands) {
    table.writes[number / kEx * bpf::kWriteNumbers + number % kEx] = converted(effect);
  }
  for (std::size_t object = 0; object < std::size(kCoreObjects); ++object) {
    std::ranges::transform(kCoreObjects[object], &table.core[object * bpf::kMethodIds], converted);
  }
  std::ranges::transform(kDriverObjects, &table.drivers[0], [](const DriverObject& each) {
    bpf::DriverRow row{static_cast<__u16>(each.driver), each.object};
    std::ranges::transform(each.methods, &row.methods[0], converted);
    return row;
  });
  std::ranges::fill(table.opcodes, bpf::OpcodeRow{0, bpf::kOther});
  std::ranges::transform(kDevxOpcodes, &table.opcodes[0], [](const DevxOpcode& each) {
    return bpf::OpcodeRow{each.opcode, static_cast<__u16>(each.kind)};
  });
  std::ranges::transform(kForms, &table.forms[0], [](const Form& form) {
    bpf::FormRow row{std::bit_cast<__u64>(form.command), static_cast<__u64>(form.verb)};
    std::ranges::transform(form.sources, &row.sources[0], [](const Source& each) {
      return bpf::ArgumentSource{static_cast<__u8>(each.field), each.size, each.offset, each.is_output, each.attribute};
    });
    return row;
  });
  return table;
}

}  // namespace rdmacg::loader
