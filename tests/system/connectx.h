// The fixture of tests on the stock mlx5 drivers, over the simulated adapter of tests/connectx.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "tests/connectx/panel.h"
#include "tests/system/kernel.h"

namespace rdmacg::test {

inline constexpr int kCreateQp = 0x500;

// Sets what the firmware does.
class ConnectXPanel {
 protected:
  ConnectXPanel() { restore_capacities(); }
  ~ConnectXPanel() {
    restore_capacities();
    take_port_down(0);
  }

  // The firmware's own count.
  static long used(connectx::Table table) { return word_at(offsetof(connectx::Panel, used) + 4 * table); }

  static void leave_room(connectx::Table table, long room) {
    set_capacity(table, static_cast<std::uint32_t>(used(table) + room));
  }

  static void fail_next(int opcode, connectx::Status status) {
    write(offsetof(connectx::Panel, failing_status), status);
    write(offsetof(connectx::Panel, failing_opcode), opcode);
  }

  static void set_ethernet(bool is_ethernet) { write(offsetof(connectx::Panel, is_ethernet), is_ethernet ? 1 : 0); }

  // mlx5_0 has LID 1, and mlx5_1 has 2. With 0, both are up.
  static void take_port_down(std::uint32_t lid) { write(offsetof(connectx::Panel, down_lid), lid); }

  static void set_dead(bool is_dead) { write(offsetof(connectx::Panel, is_dead), is_dead ? 1 : 0); }

 private:
  static volatile std::uint32_t& word_at(std::size_t offset) {
    static void* const kPanel = [] {
      const std::string path = fmt::format("/sys/bus/pci/devices/0000:00:10.0/resource{}", connectx::kPanelBar);
      const Fd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
      void* mapped = mmap(nullptr, sizeof(connectx::Panel), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
      return mapped != MAP_FAILED ? mapped : throw std::runtime_error(system_failure("cannot map {}", path).value());
    }();
    return static_cast<volatile std::uint32_t*>(kPanel)[offset / 4];
  }

  // A write may still be on its way until a read has answered.
  static void write(std::size_t offset, std::uint32_t value) {
    word_at(offset) = value;
    [[maybe_unused]] const std::uint32_t after = word_at(offset);
  }

  static void set_capacity(std::size_t table, std::uint32_t capacity) {
    write(offsetof(connectx::Panel, capacity) + 4 * table, capacity);
  }

  static void restore_capacities() {
    for (std::size_t table = 0; table < connectx::kTables; ++table)
      set_capacity(table, connectx::usual_capacity(table));
  }
};

class ConnectX : public Kernel, public ConnectXPanel {
 public:
  static void SetUpTestSuite() { must_run("modprobe -d /.modules mlx5_ib && chmod 666 /dev/infiniband/*"); }
  // The kernel meter is still loaded, and must not keep a site from restarting its drivers.
  static void TearDownTestSuite() { must_run("rmmod mlx5_ib mlx5_core"); }

 protected:
  [[nodiscard]] Puppet mlx5_job(const std::string& path, const std::string& device = "mlx5_0") const {
    return prepared(metered(path, {program("puppet")}), device);
  }

  [[nodiscard]] Json table(const char* key, const char* device = "mlx5_0") const {
    return daemon_.json({"devices", "--device", device})["devices"].at(0)["resources"][key];
  }

  [[nodiscard]] std::string why(const std::string& path) const { return daemon_.ctl({"why", path}).out; }
};

}  // namespace rdmacg::test
