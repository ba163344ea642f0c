#include "tests/connectx/firmware.h"

#include <iostream>
#include <utility>

namespace rdmacg::connectx {
namespace {

struct Kind {
  std::uint16_t create;
  std::uint16_t destroy;
  Table table;
};

constexpr std::array<Kind, 20> kKinds{
    {{0x200, 0x202, kKey},  {0x301, 0x302, kEq},      {0x400, 0x401, kCq},      {0x500, 0x501, kQp},
     {0x600, 0x601, kMisc}, {0x700, 0x701, kSrq},     {0x705, 0x706, kSrq},     {0x710, 0x711, kDct},
     {0x717, 0x718, kSrq},  {0x771, 0x772, kCounter}, {0x800, 0x801, kPd},      {0x802, 0x803, kUar},
     {0x80e, 0x80f, kXrcd}, {0x816, 0x817, kDomain},  {0x904, 0x906, kQp},      {0x90c, 0x90e, kSrq},
     {0x912, 0x914, kMisc}, {0xa00, 0xa03, kMisc},    {0xa04, 0xa06, kContext}, {0xa08, 0xa0a, kUmem}}};

// What Ethernet receives through: TIRs, receive queues and their tables, and flow tables and groups. Nothing arrives.
constexpr std::array<std::uint16_t, 5> kUncounted{0x900, 0x908, 0x916, 0x930, 0x933};

constexpr Field kOpcode{0, 16};
constexpr Field kId{0x48, 24};
constexpr std::uint32_t kFirstId = 16;

}  // namespace

Firmware::Firmware() {
  for (std::size_t table = 0; table < kTables; ++table) panel.capacity.at(table) = usual_capacity(table);
}

Status Firmware::create(const VfioUser& guest, std::uint16_t lid, Table table, Bits command, Bits reply) {
  Ids& ids = ids_.at(table);
  if (ids.owners.size() >= panel.capacity.at(table)) return kLimitsExceeded;
  if (ids.freed.empty()) ids.freed.push_back(kFirstId + ids.owners.size());
  const std::uint32_t id = ids.freed.back();
  queues.add(guest, lid, table, id, command);
  ids.freed.pop_back();
  ids.owners[id] = lid;
  panel.used.at(table) = ids.owners.size();
  reply.set(kId, id);
  return kOk;
}

void Firmware::destroy(Table table, std::uint32_t id) {
  Ids& ids = ids_.at(table);
  if (ids.owners.erase(id) == 0) throw Fault("there is no such object");
  ids.freed.push_back(id);
  panel.used.at(table) = ids.owners.size();
  queues.remove(table, id);
}

// After a crash, the driver destroys nothing.
void Firmware::forget_function(std::uint16_t lid) {
  for (int table = 0; table < kTables; ++table) {
    for (const auto& [id, owner] : std::map(ids_.at(table).owners)) {
      if (owner == lid) destroy(static_cast<Table>(table), id);
    }
  }
}

Status Firmware::run(const VfioUser& guest, std::uint16_t lid, Bits command, Bits reply) {
  constexpr std::uint16_t kEnable = 0x104;
  constexpr std::uint16_t kQueryQp = 0x50b;
  constexpr std::uint16_t kQueryTraffic = 0x770;
  constexpr std::uint16_t kQueryCounters = 0x773;
  constexpr std::uint16_t kDrainDct = 0x712;
  const auto opcode = static_cast<std::uint16_t>(command[kOpcode]);
  if (opcode == panel.failing_opcode) {
    panel.failing_opcode = 0;
    return static_cast<Status>(panel.failing_status);
  }
  for (const Kind& kind : kKinds) {
    if (opcode == kind.create) return create(guest, lid, kind.table, command, reply);
    if (opcode == kind.destroy) destroy(kind.table, command[kId]);
  }
  if (std::ranges::count(kUncounted, opcode) != 0) reply.set(kId, ++last_uncounted_);
  if (opcode == kEnable) forget_function(lid);
  if (opcode == kQueryQp) queues.describe_qp(command[kId], reply.from(0xc0));
  if (opcode == kQueryCounters) {
    const auto [timeouts, remote_accesses] = queues.errors[lid];
    reply.set({0x300, 32}, timeouts);                    // local_ack_timeout_err
    reply.set({0x540, 32}, remote_accesses);             // req_remote_access_errors
    reply.set({0x4a0, 32}, timeouts + remote_accesses);  // req_cqe_error
  }
  if (opcode == kQueryTraffic) {
    constexpr std::uint64_t kPacketBytes = 64;
    reply.set({0x200, 64}, queues.sent[lid]);  // transmitted_ib_unicast
    reply.set({0x240, 64}, queues.sent[lid] * kPacketBytes);
  }
  if (opcode == kDrainDct) queues.raise(guest, kDctDrained, {8 * 56, 32}, command[kId]);
  queues.modify_qp(opcode, command);
  describe(panel, lid, command, reply);
  return kOk;
}

void Firmware::follow_panel(const VfioUser& guest, std::uint16_t lid) {
  constexpr std::uint8_t kDown = 1;
  constexpr std::uint8_t kActive = 4;
  const bool is_down = panel.down_lid == lid;
  queues.down_lid = panel.down_lid;
  if (std::exchange(is_down_[lid], is_down) != is_down)
    queues.raise(guest, kPortChange, {8 * 40, 4}, 1, is_down ? kDown : kActive);
}

bool Firmware::execute(const VfioUser& guest, std::uint16_t lid, Bits command, Bits reply) {
  Status status = kBadResource;
  try {
    status = run(guest, lid, command, reply);
  } catch (const Fault& fault) {
    std::cerr << "connectx: command " << std::hex << command[kOpcode] << std::dec << ": " << fault.what() << '\n';
  }
  reply.set({0, 8}, status);
  reply.set({32, 32}, status == kOk ? 0 : kSyndrome);
  return status != kNoAnswer;
}

}  // namespace rdmacg::connectx
