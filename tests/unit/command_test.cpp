// The numbers here come from the kernel's uverbs ABI, and on purpose not from the shim's table.
#include "shim/command.h"

#include <gtest/gtest.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

namespace rdmacg::shim {
namespace {

using enum Resource;
using Octets = std::vector<unsigned char>;

constexpr std::uint32_t kHandle = 0x01020304;
constexpr std::uint32_t kX = 0x8000'0000;  // an extended write command
constexpr std::uint32_t kMlx5 = 1;
constexpr std::uint32_t kBnxt = 6;
constexpr std::uint32_t kRxe = 14;
constexpr std::uint32_t kEfa = 17;
constexpr std::uint32_t kOnDemand = 0x40;

Count page() { return static_cast<Count>(getpagesize()); }

template <typename T>
Octets bytes_of(const T& value) {
  Octets bytes(sizeof value);
  std::memcpy(bytes.data(), &value, sizeof value);
  return bytes;
}

Octets with_handle_at(std::size_t offset, std::size_t size) {
  Octets bytes(size, 0xee);
  std::memcpy(&bytes.at(offset), &kHandle, sizeof kHandle);
  return bytes;
}

// Encodes as libibverbs does. Attributes go in backwards, since their order must not matter.
class Ioctl {
 public:
  Ioctl(std::uint16_t object, std::uint16_t method, std::uint32_t driver = kRxe) {
    header().length = sizeof(ib_uverbs_ioctl_hdr);
    header().object_id = object;
    header().method_id = method;
    header().driver_id = driver;
  }

  Ioctl& handle(std::uint16_t id, std::uint32_t value = kHandle) { return add(id, 0, value); }

  Ioctl& in(std::uint16_t id, const Octets& bytes) {
    if (bytes.size() > 8) return out(id, bytes);
    std::uint64_t data = 0;
    std::ranges::copy(bytes, reinterpret_cast<unsigned char*>(&data));
    return add(id, bytes.size(), data);
  }

  Ioctl& out(std::uint16_t id, const Octets& bytes) {
    return add(id, bytes.size(), reinterpret_cast<std::uintptr_t>(buffers_.emplace_back(bytes).data()));
  }

  Ioctl& write(std::uint32_t number, const Octets& request, const Octets& response = Octets(64)) {
    return in(2, bytes_of(std::uint64_t{number})).in(0, request).out(1, response);
  }

  ib_uverbs_ioctl_hdr& header() { return *reinterpret_cast<ib_uverbs_ioctl_hdr*>(memory_.data()); }
  Command decoded() { return decode(header()); }

 private:
  Ioctl& add(std::uint16_t id, std::size_t length, std::uint64_t data) {
    ib_uverbs_attr* attributes = header().attrs;
    std::memmove(attributes + 1, attributes, header().num_attrs++ * sizeof *attributes);
    attributes[0] = {.attr_id = id, .len = static_cast<std::uint16_t>(length), .data = data};
    header().length += sizeof *attributes;
    return *this;
  }

  std::vector<std::uint64_t> memory_ = std::vector<std::uint64_t>(32);
  std::deque<Octets> buffers_;
};

void expect_create(Ioctl& ioctl, Resource kind) {
  const Command command = ioctl.decoded();
  ASSERT_EQ(command.action, Action::create);
  EXPECT_STREQ(key_of(command.kind), key_of(kind));
  EXPECT_EQ(command.handle(), kHandle);
}

void expect_destroy(Ioctl& ioctl) {
  const Command command = ioctl.decoded();
  ASSERT_EQ(command.action, Action::destroy);
  EXPECT_EQ(command.handle(), kHandle);
}

Count pinned(Ioctl& ioctl) { return ioctl.decoded().on_demand ? 0 : ioctl.decoded().bytes; }

struct Method {
  std::uint16_t object;
  std::uint16_t method;
  std::uint32_t driver = kRxe;

  [[nodiscard]] std::string name() const { return testing::PrintToString(std::tuple(driver, object, method)); }

  [[nodiscard]] Ioctl with_handle() const {
    Ioctl ioctl(object, method, driver);
    ioctl.handle(method < 0x1000 ? 0 : 0x1000).handle(method < 0x1000 ? 0x1000 : 0, 99);
    return ioctl;
  }
};

TEST(Decode, ContextIsOpenedInEitherFormOrImported) {
  EXPECT_EQ(Ioctl(0, 0).write(0, Octets(8)).decoded().action, Action::open);
  EXPECT_EQ(Ioctl(0, 3).decoded().action, Action::open);
  EXPECT_EQ(Ioctl(0, 4).decoded().action, Action::import);
}

TEST(Decode, ProbeIsAQueryWithNoRequest) {
  EXPECT_EQ(Ioctl(0, 0).in(2, bytes_of(std::uint64_t{1})).decoded().action, Action::probe);
  EXPECT_EQ(Ioctl(0, 0).write(1, Octets(8)).decoded().action, Action::pass);
}

TEST(Decode, WriteCreatesFindTheHandleInTheResponse) {
  const std::vector<std::tuple<std::uint32_t, Resource, std::size_t>> rows{
      {3, pd, 0},  {5, ah, 0},       {14, fmr, 0},        {18, cq, 0},         {kX | 18, cq, 0},
      {24, qp, 0}, {kX | 24, qp, 0}, {40, qp, 0},         {32, srq, 0},        {39, srq, 0},
      {9, mr, 0},  {37, other, 0},   {kX | 50, other, 4}, {kX | 52, other, 8}, {kX | 55, other, 8}};
  for (const auto& [number, kind, offset] : rows) {
    SCOPED_TRACE(number);
    expect_create(Ioctl(0, 0).write(number, Octets(64), with_handle_at(offset, offset + 4)), kind);
  }
}

TEST(Decode, WriteDestroysFindTheHandleInTheRequest) {
  const std::vector<std::tuple<std::uint32_t, std::size_t, std::size_t>> rows{
      {4, 0, sizeof(ib_uverbs_dealloc_pd)},
      {8, 0, sizeof(ib_uverbs_destroy_ah)},
      {16, 0, sizeof(ib_uverbs_dealloc_mw)},
      {20, 8, sizeof(ib_uverbs_destroy_cq)},
      {27, 8, sizeof(ib_uverbs_destroy_qp)},
      {35, 8, sizeof(ib_uverbs_destroy_srq)},
      {13, 0, sizeof(ib_uverbs_dereg_mr)},
      {38, 0, sizeof(ib_uverbs_close_xrcd)},
      {kX | 51, 4, sizeof(ib_uverbs_destroy_flow)},
      {kX | 54, 4, sizeof(ib_uverbs_ex_destroy_wq)},
      {kX | 56, 4, sizeof(ib_uverbs_ex_destroy_rwq_ind_table)}};
  for (const auto& [number, offset, size] : rows) {
    SCOPED_TRACE(number);
    expect_destroy(Ioctl(0, 0).write(number, with_handle_at(offset, size)));
  }
}

TEST(Decode, NativeCreates) {
  const std::vector<std::pair<Method, Resource>> rows{{{3, 0}, cq}, {{4, 0}, qp}, {{5, 0}, srq},
                                                      {{7, 0}, mr}, {{7, 4}, mr}, {{7, 5}, mr}};
  for (const auto& [method, kind] : rows) {
    SCOPED_TRACE(method.name());
    Ioctl ioctl = method.with_handle();
    expect_create(ioctl, kind);
  }
}

TEST(Decode, EveryOtherHandleIsOther) {
  std::vector<Method> rows{
      {12, 0}, {13, 0}, {14, 0}, {15, 0}, {17, 0}, {19, 0}, {13, 0x1000, kMlx5}, {13, 0x1001, kMlx5}};
  for (const std::uint16_t object :
       std::initializer_list<std::uint16_t>{0x1001, 0x1002, 0x1003, 0x1006, 0x1007, 0x1008, 0x1009, 9}) {
    rows.push_back({object, 0x1000, kMlx5});
  }
  for (const std::uint16_t object : std::initializer_list<std::uint16_t>{0x1000, 0x1002, 0x1003})
    rows.push_back({object, 0x1000, kBnxt});
  for (const Method& method : rows) {
    SCOPED_TRACE(method.name());
    Ioctl ioctl = method.with_handle();
    expect_create(ioctl, method.object == 0x1008 ? uar : other);
  }
}

TEST(Decode, NativeDestroys) {
  std::vector<Method> rows{{1, 0},  {6, 0},  {8, 0},  {3, 1},  {4, 1},  {5, 1},  {7, 1},  {10, 0},       {9, 0},
                           {12, 1}, {11, 0}, {13, 1}, {14, 1}, {15, 1}, {17, 1}, {19, 1}, {13, 1, kMlx5}};
  for (const std::uint16_t object :
       std::initializer_list<std::uint16_t>{0x1001, 0x1002, 0x1003, 0x1006, 0x1007, 0x1008, 0x1009, 9}) {
    rows.push_back({object, 0x1001, kMlx5});
  }
  for (const std::uint16_t object : std::initializer_list<std::uint16_t>{0x1000, 0x1002, 0x1003})
    rows.push_back({object, 0x1001, kBnxt});
  for (const Method& method : rows) {
    SCOPED_TRACE(method.name());
    Ioctl ioctl = method.with_handle();
    expect_destroy(ioctl);
  }
}

TEST(Decode, QueriesAndChangesPass) {
  const std::vector<Method> rows{{18, 0},
                                 {0, 1},
                                 {0, 2},
                                 {0, 5},
                                 {0, 6},
                                 {0, 7},
                                 {0, 8},
                                 {4, 2},
                                 {7, 2},
                                 {7, 3},
                                 {13, 2},
                                 {15, 2},
                                 {19, 2},
                                 {19, 3},
                                 {0x1000, 0x1000, kMlx5},
                                 {0x1000, 0x1003, kMlx5},
                                 {0x1001, 0x1002, kMlx5},
                                 {0x1001, 0x1004, kMlx5},
                                 {0, 0x1000, kMlx5},
                                 {1, 0x1000, kMlx5},
                                 {14, 0x1001, kMlx5},
                                 {0x1001, 0x1000, kBnxt},
                                 {0x1004, 0x1002, kBnxt},
                                 {7, 0x1000, kEfa}};
  for (const Method& method : rows) EXPECT_EQ(method.with_handle().decoded().action, Action::pass) << method.name();
  // Resize CQ, attach to a group, modify WQ, modify CQ.
  for (const std::uint32_t number : {19U, 30U, kX | 53, kX | 57}) {
    EXPECT_EQ(Ioctl(0, 0).write(number, Octets(64)).decoded().action, Action::pass) << number;
  }
}

TEST(Decode, DescriptorsAndConnectionsAreWatchedForFailures) {
  for (const Method& method : {Method{16, 0}, {0x1004, 0x1000, kMlx5}, {0x1005, 0x1000, kMlx5}})
    EXPECT_EQ(method.with_handle().decoded().action, Action::watch) << method.name();
  // Completion channel, and modify QP in both forms.
  for (const std::uint32_t number : {17U, 26U, kX | 26})
    EXPECT_EQ(Ioctl(0, 0).write(number, Octets(64)).decoded().action, Action::watch) << number;
}

TEST(Decode, UnknownCommandsAreNamedAndNotGuessed) {
  for (const Method& method :
       {Method{0x1001, 0x1000, kRxe}, {0x1001, 0x1000, kEfa}, {20, 0}, {3, 9}, {3, 0xffff, kMlx5}}) {
    const CommandId id = identify(method.with_handle().header());
    EXPECT_EQ(method.with_handle().decoded().action, Action::unknown) << method.name();
    EXPECT_EQ((Method{id.object, id.method, id.driver}).name(), method.name());
  }
  Ioctl written(0, 0);
  EXPECT_EQ(written.write(kX | 58, Octets(8)).decoded().action, Action::unknown);
  EXPECT_EQ(identify(written.header()).method, 0x100 + 58);
  EXPECT_EQ(identify(written.header()).by_write, 1);
}

TEST(Decode, HandleIsReadAfterTheKernelFillsItIn) {
  Ioctl ioctl(4, 0);
  const Command command = ioctl.handle(0, 0).decoded();
  EXPECT_EQ(command.action, Action::create);
  ioctl.header().attrs[0].data = 7;
  EXPECT_EQ(command.handle(), 7);
}

TEST(Decode, DevxObjectHasTheKindOfItsOpcode) {
  const std::vector<std::pair<int, Resource>> rows{{0x400, cq},    {0x500, qp},    {0x710, qp},    {0x700, srq},
                                                   {0x705, srq},   {0x717, srq},   {0x90c, srq},   {0x800, pd},
                                                   {0x904, other}, {0x908, other}, {0xa00, other}, {0x004, other}};
  for (const auto& [opcode, kind] : rows) {
    SCOPED_TRACE(opcode);
    Octets mailbox(32);
    mailbox[0] = static_cast<unsigned char>(opcode >> 8);
    mailbox[1] = static_cast<unsigned char>(opcode);
    expect_create(Ioctl(0x1001, 0x1000, kMlx5).handle(0x1000).in(0x1001, mailbox), kind);
  }
}

TEST(Decode, DevxKeyIsFmrOnlyIfIndirect) {
  for (int mode = 0; mode < 32; ++mode) {
    SCOPED_TRACE(mode);
    Octets mailbox(272);
    mailbox[0] = 2;
    mailbox[16] = static_cast<unsigned char>((mode & 0x1c) | 0xe3);
    mailbox[18] = static_cast<unsigned char>((mode & 3) | 0xfc);
    Ioctl ioctl(0x1001, 0x1000, kMlx5);
    expect_create(ioctl.handle(0x1000).in(0x1001, mailbox), mode == 2 || mode == 3 ? fmr : mr);
    EXPECT_EQ(pinned(ioctl), 0);
  }
}

TEST(Decode, RegistrationPinsWholePagesInEveryForm) {
  const std::vector<std::tuple<std::uint64_t, std::uint64_t, std::uint32_t, Count>> rows{
      {page(), page(), 7, page()},
      {page(), 1, 0, page()},
      {page() - 1, 2, 7, 2 * page()},
      {page() + 1, 0, 7, 0},
      {page(), Count{1} << 40, 7, Count{1} << 40},
      {page(), page(), 7 | kOnDemand, 0},
      {0, UINT64_MAX, kOnDemand, 0}};
  for (const auto& [start, length, access, bytes] : rows) {
    SCOPED_TRACE(length);
    const ib_uverbs_reg_mr request{
        .start = start, .length = length, .hca_va = 5, .pd_handle = kOnDemand, .access_flags = access};
    EXPECT_EQ(pinned(Ioctl(0, 0).write(9, bytes_of(request))), bytes);
    EXPECT_EQ(pinned(Ioctl(7, 5).handle(0).in(4, bytes_of(start)).in(5, bytes_of(length)).in(6, bytes_of(access))),
              bytes);
    EXPECT_EQ(pinned(Ioctl(0x1002, 0x1000, kMlx5)
                         .handle(0x1000)
                         .in(0x1001, bytes_of(start))
                         .in(0x1002, bytes_of(length))
                         .in(0x1003, bytes_of(access))),
              bytes);
  }
}

TEST(Decode, DmaBufAndDeviceMemoryPinNothing) {
  const Octets length = bytes_of(page());
  EXPECT_EQ(pinned(Ioctl(7, 5).handle(0).in(4, length).in(5, length).handle(7)), 0);
  EXPECT_EQ(pinned(Ioctl(7, 4).handle(0).in(3, length).in(4, length).in(5, length)), 0);
  EXPECT_EQ(pinned(Ioctl(7, 0).handle(0).in(2, length)), 0);
  EXPECT_EQ(pinned(Ioctl(0x1002, 0x1000, kMlx5).handle(0x1000).in(0x1001, length).in(0x1002, length).handle(0x1006)),
            0);
}

TEST(Decode, ReregistrationSaysWhatChanges) {
  for (std::uint32_t flags = 0; flags < 8; ++flags) {
    const ib_uverbs_rereg_mr request{
        .mr_handle = kHandle, .flags = flags, .start = 1, .length = page(), .access_flags = kOnDemand};
    Ioctl ioctl(0, 0);
    const Command command = ioctl.write(11, bytes_of(request)).decoded();
    ASSERT_EQ(command.action, Action::reregister);
    EXPECT_EQ(command.handle(), kHandle);
    EXPECT_EQ(command.new_range, (flags & 1) != 0);
    EXPECT_EQ(command.new_access, (flags & 4) != 0);
    EXPECT_EQ(command.bytes, 2 * page());
    EXPECT_TRUE(command.on_demand);
  }
}

TEST(Decode, MalformedCommandsAreLeftToTheKernel) {
  EXPECT_EQ(Ioctl(4, 0).decoded().action, Action::pass);
  EXPECT_EQ(Ioctl(0, 0).decoded().action, Action::pass);
  EXPECT_EQ(Ioctl(0, 0).write(3, Octets(8), Octets(3)).decoded().action, Action::pass);
  EXPECT_EQ(Ioctl(0, 0).write(27, Octets(11)).decoded().action, Action::pass);
  Ioctl lying(4, 0);
  lying.handle(0).header().num_attrs = 1000;
  EXPECT_EQ(lying.decoded().action, Action::pass);
}

}  // namespace
}  // namespace rdmacg::shim
