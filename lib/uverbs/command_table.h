// Which uverbs commands create and destroy which kind of object. Numbers are the kernel's ABI
// (rdma/ib_user_verbs.h, rdma/ib_user_ioctl_cmds.h and the drivers' headers); they are spelt out
// because a build host's headers may be older than the kernel that the job runs on.
// The shim reads these tables, and the loader copies them for the kernel programs.
#pragma once

#include "protocol/account_page.h"

namespace rdmacg::uverbs {

// A command that is watched takes no handle, but its failure is reported.
enum class Action : std::uint8_t { unknown, pass, open, import, probe, create, destroy, reregister, watch };

// Where a create says how much memory it pins, or what it really makes.
enum class Detail : std::uint8_t { none, write_mr, native_mr, devx_umem, devx_object };

struct Effect {
  Action action = Action::unknown;
  Resource kind = Resource::other;
  Detail detail = Detail::none;
  std::uint8_t handle_offset = 0;  // write commands: in a create's response, in a destroy's request
};

constexpr Effect creates(Resource kind, Detail detail = Detail::none) { return {Action::create, kind, detail}; }
constexpr Effect creates_at(std::uint8_t offset, Resource kind = Resource::other) {
  return {Action::create, kind, Detail::none, offset};
}
constexpr Effect destroys_at(std::uint8_t offset) { return {Action::destroy, Resource::other, Detail::none, offset}; }
inline constexpr Effect kCreatesOther = creates(Resource::other);
inline constexpr Effect kDestroys{Action::destroy};
inline constexpr Effect kPasses{Action::pass};
inline constexpr Effect kMakesFile{Action::watch};

struct WriteCommand {
  std::uint16_t number;
  Effect effect;
};

inline constexpr std::uint16_t kEx = CommandId::kExtended;
// Up to these numbers, a write command that is not listed takes and frees no handle.
inline constexpr std::uint16_t kLastWriteCommand = 40;
inline constexpr std::uint16_t kLastExtendedCommand = 57;

inline constexpr WriteCommand kWriteCommands[] = {
    {0, {Action::open}},
    {1, {Action::probe}},  // query_device, if it is empty
    {3, creates(Resource::pd)},
    {4, kDestroys},
    {5, creates(Resource::ah)},
    {8, kDestroys},
    {9, creates(Resource::mr, Detail::write_mr)},
    {11, {Action::reregister, Resource::mr, Detail::none, 8}},
    {13, kDestroys},
    {14, creates(Resource::fmr)},
    {16, kDestroys},
    {17, kMakesFile},  // completion channel
    {18, creates(Resource::cq)},
    {kEx | 18, creates(Resource::cq)},
    {20, destroys_at(8)},
    {24, creates(Resource::qp)},
    {kEx | 24, creates(Resource::qp)},
    {40, creates(Resource::qp)},          // open_qp
    {26, {Action::watch, Resource::qp}},  // modify_qp, which resolves the peer's address
    {kEx | 26, {Action::watch, Resource::qp}},
    {27, destroys_at(8)},
    {32, creates(Resource::srq)},
    {39, creates(Resource::srq)},  // create_xsrq
    {35, destroys_at(8)},
    {37, kCreatesOther},  // XRC domain
    {38, kDestroys},
    {kEx | 50, creates_at(4)},  // flow
    {kEx | 51, destroys_at(4)},
    {kEx | 52, creates_at(8)},  // work queue
    {kEx | 54, destroys_at(4)},
    {kEx | 55, creates_at(8)},  // indirection table
    {kEx | 56, destroys_at(4)},
};

// An object's methods in order. The handle is the first attribute of the method's namespace.
inline constexpr std::size_t kMaxMethods = 9;
using Methods = std::array<Effect, kMaxMethods>;
inline constexpr Methods kOtherObject{kCreatesOther, kDestroys};

// Indexed by object id.
inline constexpr Methods kCoreObjects[] = {
    /* device */ {Effect{}, kPasses, kPasses, {Action::open}, {Action::import}, kPasses, kPasses, kPasses, kPasses},
    /* pd */ {kDestroys},
    /* completion channel */ {},
    /* cq */ {creates(Resource::cq), kDestroys},
    /* qp */ {creates(Resource::qp), kDestroys, kPasses},
    /* srq */ {creates(Resource::srq), kDestroys},
    /* ah */ {kDestroys},
    /* mr: device memory, destroy, advise, query, dma-buf, ordinary */
    {creates(Resource::mr), kDestroys, kPasses, kPasses, creates(Resource::mr),
     creates(Resource::mr, Detail::native_mr)},
    /* memory window */ {kDestroys},
    /* flow */ {kDestroys},
    /* XRC domain */ {kDestroys},
    /* indirection table */ {kDestroys},
    /* work queue */ kOtherObject,
    /* flow action */ {kCreatesOther, kDestroys, kPasses},
    /* device memory */ kOtherObject,
    /* counters */ {kCreatesOther, kDestroys, kPasses},
    /* async event fd */ {kMakesFile},
    /* DMA handle */ kOtherObject,
    /* dma-buf export */ {kPasses},
    /* completion counter */ {kCreatesOther, kDestroys, kPasses, kPasses},
};

// Method ids from here on belong to a driver, and mean different things to different ones.
inline constexpr std::uint16_t kDriverSpace = 0x1000;

enum class Driver : std::uint16_t { mlx5 = 1, bnxt_re = 6, efa = 17 };

struct DriverObject {
  Driver driver;
  std::uint16_t object;
  Methods methods;
};

inline constexpr DriverObject kDriverObjects[] = {
    {Driver::mlx5, 0x1001, {creates(Resource::other, Detail::devx_object), kDestroys, kPasses, kPasses, kPasses}},
    {Driver::mlx5, 0x1002, {creates(Resource::other, Detail::devx_umem), kDestroys}},
    {Driver::mlx5, 0x1000, {kPasses, kPasses, kPasses, kPasses}},  // DEVX commands and queries
    {Driver::mlx5, 0x1003, kOtherObject},                          // flow matcher
    {Driver::mlx5, 0x1004, {kMakesFile}},                          // command fd
    {Driver::mlx5, 0x1005, {kMakesFile}},                          // event fd
    {Driver::mlx5, 0x1006, kOtherObject},                          // VAR
    {Driver::mlx5, 0x1007, kOtherObject},                          // packet pacing
    {Driver::mlx5, 0x1008, {creates(Resource::uar), kDestroys}},
    {Driver::mlx5, 0x1009, kOtherObject},                    // steering anchor
    {Driver::mlx5, 0, {kPasses, kPasses}},                   // device queries
    {Driver::mlx5, 1, {kPasses}},                            // PD query
    {Driver::mlx5, 9, kOtherObject},                         // flow
    {Driver::mlx5, 13, {kCreatesOther, kCreatesOther}},      // flow actions; the core's method destroys
    {Driver::mlx5, 14, {kPasses, kPasses}},                  // device memory map and query
    {Driver::bnxt_re, 0x1000, kOtherObject},                 // page
    {Driver::bnxt_re, 0x1001, {kPasses}},                    // notify
    {Driver::bnxt_re, 0x1002, kOtherObject},                 // toggle memory
    {Driver::bnxt_re, 0x1003, kOtherObject},                 // doorbell region
    {Driver::bnxt_re, 0x1004, {kPasses, kPasses, kPasses}},  // default doorbell query
    {Driver::efa, 7, {kPasses}},                             // MR query
};

// What an mlx5 firmware opcode makes. Memory keys depend on their mode; the rest are `other`.
struct DevxOpcode {
  std::uint16_t opcode;
  Resource kind;
};

inline constexpr std::uint16_t kDevxCreateMkey = 0x200;
inline constexpr DevxOpcode kDevxOpcodes[] = {
    {0x400, Resource::cq},  {0x500, Resource::qp},  {0x710, Resource::qp},  {0x700, Resource::srq},
    {0x705, Resource::srq}, {0x717, Resource::srq}, {0x90c, Resource::srq}, {0x800, Resource::pd},
};

}  // namespace rdmacg::uverbs
