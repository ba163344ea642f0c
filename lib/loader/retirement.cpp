#include "loader/retirement.h"

#include <fcntl.h>

#include <algorithm>

#include "base/clock.h"
#include "base/files.h"
#include "loader/pins.h"
#include "loader/tables_v2.h"

namespace rdmacg::loader {
namespace {

static_assert(v2::kFormat + 1 == bpf::kTablesFormat,
              "an upgrade must retire the last release's tables; see CONTRIBUTING.md");

std::string saved_prefix() { return fmt::format("meter-tables-{}-", static_cast<int>(bpf::kTablesFormat)); }

void mark(std::span<__u64> words, std::size_t slot) { words[slot / 64] |= __u64{1} << slot % 64; }

// `fill` copies the counters and reports. The file gets its name only once it is whole.
Result<> save(std::string_view owner, std::uint64_t root_cgroup, std::uint32_t hierarchy, const auto& fill) {
  const std::string folder(owner.substr(0, owner.find('\0')));
  // With its runtime folder gone, no daemon would come for them.
  if (root_cgroup == 0 || access(folder.c_str(), F_OK) != 0) return {};
  const std::string draft = folder + "/meter-tables.new";
  const Fd file(open(draft.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file) return system_failure("cannot write {}", draft);
  return MappedTables::in_file(file).and_then([&](const MappedTables& copy) -> Result<> {
    bpf::Shared& shared = copy.shared();
    shared.root_cgroup = root_cgroup;
    shared.hierarchy = hierarchy;
    fill(copy);
    const std::string path = fmt::format("{}/{}{}", folder, saved_prefix(), wall_time().time_since_epoch().count());
    if (rename(draft.c_str(), path.c_str()) != 0) return system_failure("cannot make {}", path);
    return {};
  });
}

void add_counter(const MappedTables& copy, std::size_t slot, bpf::Counter counter) {
  counter.accounts = 0;
  copy.counters()[slot] = counter;
  mark(copy.shared().counter_slots, slot);
}

void add_report(const MappedTables& copy, std::size_t slot, const bpf::Report& report) {
  copy.reports()[slot] = report;
  mark(copy.shared().report_slots, slot);
}

template <typename T>
Result<Mapping> map_older(const char* name, std::size_t count) {
  return map_pinned(fmt::format("{}/tables-{}/{}", kPinFolder, v2::kFormat, name), sizeof(T) * count);
}

// Its device has a number and no inode.
bpf::Counter in_todays_form(const v2::Counter& old) {
  bpf::Counter counter{.refs = 1,
                       .cgroup = old.cgroup,
                       .device = old.device,
                       .parent = old.parent,
                       .is_listed = 1,
                       .root_only = old.root_only,
                       .is_used = old.is_used,
                       .opened = old.opened,
                       .first_opened = old.first_opened,
                       .first_uid = old.first_uid,
                       .last_uid = old.last_uid};
  std::ranges::copy(old.created, &counter.created[0]);
  std::ranges::copy(old.held_at_end, &counter.held_at_end[0]);
  std::ranges::transform(old.of, &counter.of[0], [](const v2::Gauge& each) {
    return bpf::Gauge{.held = each.held, .peak = each.peak, .refused = each.refused, .would_refuse = each.would_refuse};
  });
  if (old.parent != 0) std::ranges::copy(old.name, &counter.name[0]);
  return counter;
}

bpf::Report in_todays_form(const v2::Report& old) {
  bpf::Report report{.word = old.word,
                     .first_time = old.time,
                     .time = old.time,
                     .kind = old.kind,
                     .key = old.key,
                     .error = old.error,
                     .leaf = old.leaf,
                     .counter = old.counter,
                     .pid = old.pid,
                     .uid = old.uid,
                     .limit = old.limit,
                     .held = old.held,
                     .amount = old.amount,
                     .bytes = old.bytes,
                     .pinned = old.pinned,
                     .memlock = old.memlock,
                     .descriptors = old.descriptors,
                     .attempt = old.attempt};
  std::ranges::copy(old.command, &report.command[0]);
  return report;
}

// Programs that are running end within microseconds, unless they have been preempted.
void stop_programs(__u32& generation) {
  atomically(generation) = 0;
  usleep(20'000);
}

}  // namespace

std::vector<std::string> list_saved_tables(const std::string& runtime_dir) {
  std::vector<std::string> paths;
  for (const std::string& name : list_folder(runtime_dir)) {
    if (name.starts_with(saved_prefix())) paths.push_back(fmt::format("{}/{}", runtime_dir, name));
  }
  std::ranges::sort(paths);
  return paths;
}

Result<> retire_meter() {
  Result<> saved;
  if (const auto tables = MappedTables::open()) {
    bpf::Shared& shared = tables->shared();
    stop_programs(shared.generation);
    saved = save(
        {&shared.owner[0], sizeof shared.owner}, shared.root_cgroup, shared.hierarchy, [&](const MappedTables& copy) {
          for_each_bit(shared.counter_slots, [&](auto slot) { add_counter(copy, slot, tables->counters()[slot]); });
          for_each_bit(shared.report_slots, [&](auto slot) { add_report(copy, slot, tables->reports()[slot]); });
          std::ranges::copy(tables->origins(), copy.origins().begin());
          copy.shared().boot_time = shared.boot_time;
          copy.shared().lost_records = shared.lost_records;
        });
    atomically(shared.root_cgroup) = 0;
  }
  const Result<> removed = remove_format(bpf::kTablesFormat);
  return removed ? saved : removed;
}

Result<> retire_older_meter() {
  const auto start = map_older<v2::Shared>("shared", 1);
  const auto counters = map_older<v2::Counter>("nodes", v2::kMaxCounters);
  const auto reports = map_older<v2::Report>("reports", v2::kMaxReports);
  Result<> saved;
  if (start && counters && reports) {
    auto& shared = *static_cast<v2::Shared*>(start->get());
    stop_programs(shared.generation);
    saved = save({shared.owner.data(), shared.owner.size()}, shared.root_cgroup, shared.hierarchy,
                 [&](const MappedTables& copy) {
                   for (std::size_t slot = 1; slot < v2::kMaxCounters; ++slot) {
                     const v2::Counter& counter = static_cast<const v2::Counter*>(counters->get())[slot];
                     if (counter.refs > 0) add_counter(copy, slot, in_todays_form(counter));
                   }
                   for (std::size_t slot = 0; slot < v2::kMaxReports; ++slot) {
                     const v2::Report& report = static_cast<const v2::Report*>(reports->get())[slot];
                     if (report.word >> 32 != 0) add_report(copy, slot, in_todays_form(report));
                   }
                 });
    atomically(shared.root_cgroup) = 0;
  }
  const Result<> removed = remove_format(v2::kFormat);
  return removed ? saved : removed;
}

bool has_older_meter(const std::string& runtime_dir) {
  const auto start = map_older<v2::Shared>("shared", 1);
  if (!start) return false;
  const auto& owner = static_cast<const v2::Shared*>(start->get())->owner;
  return runtime_dir.compare(0, owner.size() - 1, owner.data()) == 0;
}

void exempt_from_older_meter(const bpf::Process& process) {
  if (const auto start = map_older<v2::Shared>("shared", 1)) static_cast<v2::Shared*>(start->get())->daemon = process;
}

}  // namespace rdmacg::loader
