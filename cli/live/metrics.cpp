// Prometheus metrics. docs/monitoring.md lists them.
#include <fmt/format.h>

#include <deque>

#include "base/files.h"
#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/live/main_groups.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

using model::Usage;

struct Metric {
  const char* name;
  const char* type;
  const char* help;
};

// Empty where a cgroup has no such series.
using Value = std::optional<Count>;

struct CgroupMetric {
  Metric metric;
  Value (*value)(const Usage& usage, bool is_root);
};

constexpr std::array kCgroupMetrics{
    CgroupMetric{{"rdmacg_usage", "gauge", "Objects held by a cgroup and its descendants; bytes for mr_mem."},
                 [](const Usage& usage, bool) { return Value(usage.current); }},
    CgroupMetric{{"rdmacg_peak", "gauge", "An upper bound on the most that it has held."},
                 [](const Usage& usage, bool) { return Value(usage.peak); }},
    CgroupMetric{{"rdmacg_limit", "gauge", "The cgroup's own limit."},
                 [](const Usage& usage, bool) { return usage.limit; }},
    CgroupMetric{{"rdmacg_observed_limit", "gauge", "Its limit in observe mode."},
                 [](const Usage& usage, bool) { return usage.observed_limit; }},
    CgroupMetric{{"rdmacg_guarantee", "gauge", "A job's part of a table that has a guarantee."},
                 [](const Usage& usage, bool) { return usage.guarantee; }},
    CgroupMetric{{"rdmacg_refusals_total", "counter", "Creates that a limit or a full firmware refused."},
                 [](const Usage& usage, bool) { return Value(usage.refused); }},
    CgroupMetric{
        {"rdmacg_would_refuse_total", "counter", "A lower bound on creates that an observed limit would have refused."},
        [](const Usage& usage, bool is_root) {
          return is_root || usage.observed_limit || usage.would_refuse != 0 ? Value(usage.would_refuse) : Value();
        }},
};
constexpr Metric kUp{"rdmacg_up", "gauge", "Whether rdmacgd answers."};
constexpr Metric kDisabled{"rdmacg_disabled", "gauge", "Whether rdmactl disable is in force."};
constexpr Metric kPolicyInfo{"rdmacg_policy_info", "gauge", "The fingerprint of the policy in force."};
constexpr Metric kPoolSize{"rdmacg_pool_size", "gauge", "The common pool of a table that has a guarantee."};
constexpr Metric kPoolUsage{"rdmacg_pool_usage", "gauge", "What is held beyond the parts of jobs."};
constexpr Metric kJobInfo{"rdmacg_job_info", "gauge", "Joins a job to its user, account and partition."};
constexpr Metric kPodInfo{"rdmacg_pod_info", "gauge", "Joins a pod to its UID and its owner."};
constexpr Metric kPortBytes{"rdmacg_port_bytes_total", "counter", "Traffic on a port that a pod has to itself."};
constexpr Metric kPortPackets{"rdmacg_port_packets_total", "counter", "The same in packets."};
constexpr Metric kPortErrors{"rdmacg_port_errors_total", "counter", "Errors and congestion on such a port."};
constexpr Metric kDeviceReserve{"rdmacg_device_reserve", "gauge", "Entries of a table that processes must leave free."};
constexpr Metric kDeviceUsage{"rdmacg_device_usage", "gauge",
                              "Entries of a device's table that processes and the kernel hold."};
constexpr Metric kDeviceKernelUsage{"rdmacg_device_kernel_usage", "gauge",
                                    "Those of them that the kernel's own clients hold."};
constexpr Metric kDeviceLowerBound{"rdmacg_device_usage_is_lower_bound", "gauge",
                                   "Whether processes without the shim may hold more."};
constexpr Metric kDeviceCeiling{"rdmacg_device_ceiling", "gauge",
                                "The use at which a device has refused, below its capacity."};
constexpr Metric kDeviceCapacity{"rdmacg_device_capacity", "gauge", "The size of a device's table."};
constexpr Metric kUnmetered{"rdmacg_unmetered_processes", "gauge",
                            "Processes that have a device open without the shim."};
constexpr Metric kKernelMeter{"rdmacg_kernel_meter", "gauge",
                              "Whether the kernel meter runs, if the policy asks for it."};
constexpr Metric kOverflows{"rdmacg_meter_overflows_total", "counter",
                            "Times that a table of the kernel meter was full."};
constexpr Metric kMismatches{"rdmacg_audit_mismatches", "gauge", "Counts that differ from the kernel's."};

// Control characters are spelt out as from_bytes does with stray bytes, so different names stay different.
std::string label_text(const std::string& text) {
  if (printable(text) == text) return text;
  std::string safe;
  for (const char c : to_bytes(text))
    safe += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\ufffd{:02x}", static_cast<unsigned char>(c));
  return safe;
}

// Writes samples as they come, as Prometheus text or as JSON. Those of one metric must come together.
class SampleWriter {
 public:
  SampleWriter(bool as_json, const WritePiece& write) : as_json_(as_json), write_(write) {
    if (as_json_)
      write_(fmt::format(R"({{"host":{},"time":"{}","metrics": [)", to_text(host_name()), format_time(wall_time())));
  }

  // One label, ready for add(). Many samples share it, so it is escaped only once.
  [[nodiscard]] std::string label(std::string_view name, const std::string& value) const {
    if (as_json_) return fmt::format(R"("{}":{})", name, to_text(label_text(value)));
    std::string text = fmt::format(R"({}=")", name);
    for (const char c : label_text(value)) {
      if (c == '\\' || c == '"') text += '\\';
      text += c;
    }
    return text + '"';
  }

  void add(const Metric& metric, std::initializer_list<std::string_view> labels, Count value) {
    if (as_json_) {
      text_.append(last_ == nullptr ? "\n" : ",\n")
          .append(R"(  {"name":")")
          .append(metric.name)
          .append(R"(","labels":)");
    } else {
      if (last_ != &metric)
        text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", metric.name, metric.help, metric.type);
      text_ += metric.name;
    }
    last_ = &metric;
    if (as_json_ || labels.size() != 0) {
      text_ += '{';
      for (const std::string_view& each : labels) text_.append(&each == labels.begin() ? "" : ",").append(each);
      text_ += '}';
    }
    text_.append(as_json_ ? R"(,"value":)" : " ").append(fmt::format_int(value).c_str()) += as_json_ ? '}' : '\n';
    if (text_.size() >= kPieceBytes) flush();
  }

  // `absence` is why the daemon did not answer, or empty.
  void finish(const std::string& absence) {
    flush();
    if (as_json_) write_(absence.empty() ? "\n]}\n" : "\n]," + to_text(error_json(absence)).substr(1) + "\n");
  }

 private:
  static constexpr std::size_t kPieceBytes = 128 << 10;

  void flush() {
    write_(text_);
    text_.clear();
  }

  bool as_json_;
  const WritePiece& write_;
  const Metric* last_ = nullptr;
  std::string text_;
};

// A pod also gets the labels by which kube-state-metrics knows it.
std::string labels_of(const SampleWriter& writer, const std::string& cgroup, const std::string& job) {
  std::vector<std::string> labels{writer.label("cgroup", cgroup), writer.label("job_id", job)};
  if (const auto pod = model::split_pod_name(job))
    labels.insert(labels.end(), {writer.label("namespace", pod->space), writer.label("pod", pod->name)});
  return join(labels, ",");
}

// A rule for pods gives limits to hundreds that never use RDMA, on dozens of virtual functions. False if none is left.
bool keep_used_devices(model::GroupReport& group) {
  std::erase_if(group.devices, [](const auto& entry) {
    return std::ranges::none_of(entry.second.values,
                                [](const auto& usage) { return usage && (usage->peak | usage->refused) != 0; });
  });
  return !group.devices.empty();
}

// The format groups samples by metric, and the daemon reports by cgroup. This keeps only the numbers in between.
class CgroupSeries {
 public:
  void add(const model::GroupReport& group, bool with_blanks = false) {
    const std::size_t before = series_.size();
    each_usage(group, [&](const std::string& device, Resource resource, const Usage& usage) {
      if (with_blanks || !usage.is_blank())
        series_.push_back({devices_.try_emplace(device, devices_.size()).first->second, resource, usage});
    });
    cgroups_.push_back({group.path, group.job.label(), group.kind == model::GroupKind::job, series_.size() - before});
    if (group.kind == model::GroupKind::job) {
      jobs_.push_back({group.path, group.job, owner_of(group), model::label_of(group.labels, "account"),
                       model::label_of(group.labels, "partition"), model::label_of(group.labels, "owner")});
    }
  }

  void write(SampleWriter& writer, const MainGroups& main_groups) const {
    std::vector<std::string> devices(devices_.size());
    for (const auto& [name, index] : devices_) devices[index] = writer.label("device", name);
    PerResource<std::string> resources;
    for (const Resource resource : kResources) resources[resource] = writer.label("resource", key_of(resource));
    std::vector<std::string> labels;  // empty for a cgroup that is left out
    labels.reserve(cgroups_.size());
    for (const Cgroup& cgroup : cgroups_) {
      labels.push_back(cgroup.path == "/" || main_groups.contains(cgroup.path)
                           ? join({labels_of(writer, cgroup.path, cgroup.job),
                                   writer.label("scope", cgroup.is_job ? "job" : "cgroup")},
                                  ",")
                           : "");
    }

    for (const CgroupMetric& each : kCgroupMetrics) {
      auto series = series_.begin();
      for (std::size_t i = 0; i < cgroups_.size(); ++i) {
        const bool is_root = cgroups_[i].path == "/";
        for (std::size_t left = cgroups_[i].series; left != 0; --left, ++series) {
          if (const Value value = each.value(series->usage, is_root); value && !labels[i].empty())
            writer.add(each.metric, {labels[i], devices[series->device], resources[series->resource]}, *value);
        }
      }
    }
    for (const JobInfo& job : jobs_) {
      writer.add(kJobInfo,
                 {labels_of(writer, job.path, job.name.label()), writer.label("alias", job.name.alias),
                  writer.label("user", job.user), writer.label("account", job.account),
                  writer.label("partition", job.partition)},
                 1);
    }
    for (const JobInfo& job : jobs_) {
      if (!job.name.is_pod()) continue;
      writer.add(kPodInfo,
                 {labels_of(writer, job.path, job.name.label()), writer.label("uid", job.name.sluid),
                  writer.label("owner", job.owner)},
                 1);
    }
  }

 private:
  struct Cgroup {
    std::string path;
    std::string job;
    bool is_job;
    std::size_t series;  // how many of `series_` are its own
  };
  struct Series {
    std::size_t device;
    Resource resource;
    Usage usage;
  };

  struct JobInfo {
    std::string path;
    model::JobName name;
    std::string user;
    std::string account;
    std::string partition;
    std::string owner;
  };

  std::vector<Cgroup> cgroups_;
  std::vector<JobInfo> jobs_;
  std::deque<Series> series_;
  std::map<std::string, std::size_t> devices_;
};

struct Figures {
  MainGroups main_groups;
  CgroupSeries cgroups;
  // The rest is there only if the whole node was asked for.
  model::GroupReport root{.path = "/"};
  std::vector<model::DeviceUse> devices;
  std::optional<model::AuditReport> audit;  // only for root
  Json own_ports = Json::array();           // the same
  model::Description daemon;
};

Figures gather(const Filter& target) {
  Figures figures;
  const bool is_whole_node = !target.has_target();
  each_live_group(target, [&](model::GroupReport& group) {
    figures.main_groups.add(group);
    if (is_whole_node && group.path == "/") {
      figures.root = std::move(group);
    } else if (group.kind != model::GroupKind::run &&  // each run has a new name, which would make new series
               (!group.job.is_pod() || keep_used_devices(group))) {
      figures.cgroups.add(group);
    }
  });
  if (!is_whole_node) return figures;

  figures.devices = device_uses();
  // The node's totals start at 0. rate() would miss the refusals with which a series first appears.
  for (const model::DeviceUse& device : figures.devices) {
    for (std::optional<Usage>& usage : figures.root.devices[device.name].values) usage = usage.value_or(Usage());
  }
  figures.cgroups.add(figures.root, true);
  figures.daemon = describe_daemon();
  try {
    figures.audit = quick_audit();
    figures.own_ports = call("ListOwnPorts").at("ports");
  } catch (const DaemonError& error) {
    if (error.kind != DaemonError::Kind::permission_denied) throw;
  }
  return figures;
}

void write_own_ports(SampleWriter& writer, const Json& ports) {
  constexpr Count kBytesInWord = 4;
  for (const Metric* metric : {&kPortBytes, &kPortPackets, &kPortErrors}) {
    for (const Json& port : ports) {
      const std::string labels =
          join({labels_of(writer, port.at("cgroup"), text_field(port, "job")),
                writer.label("device", port.at("device")), writer.label("port", to_text(port.at("port")))},
               ",");
      for (const auto& [name, count] : port.at("counters").get<std::map<std::string, Count>>()) {
        if (metric != (name.ends_with("_data")      ? &kPortBytes
                       : name.ends_with("_packets") ? &kPortPackets
                                                    : &kPortErrors))
          continue;
        writer.add(
            *metric,
            {labels, metric == &kPortErrors ? writer.label("counter", name)
                                            : writer.label("direction", contains(name, "_xmit_") ? "out" : "in")},
            metric == &kPortBytes ? count * kBytesInWord : count);
      }
    }
  }
}

void write_devices(SampleWriter& writer, const Figures& figures) {
  const auto write_each = [&](const Metric& metric, const auto& value_of) {
    for (const model::DeviceUse& device : figures.devices) {
      for (const Resource resource : kResources) {
        if (const Value value = std::invoke(value_of, device.tables[resource]))
          writer.add(metric, {writer.label("device", device.name), writer.label("resource", key_of(resource))}, *value);
      }
    }
  };
  write_each(kDeviceUsage, &model::TableUse::used);
  write_each(kDeviceKernelUsage, &model::TableUse::kernel);
  write_each(kDeviceLowerBound, [](const model::TableUse& use) { return use.is_lower_bound ? 1 : 0; });
  write_each(kDeviceCapacity, &model::TableUse::capacity);
  write_each(kDeviceCeiling, &model::TableUse::ceiling);
  write_each(kDeviceReserve,
             [](const model::TableUse& use) { return use.reserve == 0 ? Value() : Value(use.reserve); });
  write_each(kPoolSize, [](const model::TableUse& use) { return use.pool ? Value(use.pool->size) : Value(); });
  write_each(kPoolUsage, [](const model::TableUse& use) { return use.pool ? Value(use.pool->used) : Value(); });

  if (!figures.audit) return;
  for (const model::DeviceUse& device : figures.devices) {
    writer.add(kUnmetered, {writer.label("device", device.name)},
               std::ranges::count(figures.audit->unmetered, device.name, &model::Unmetered::device));
  }
  writer.add(kMismatches, {}, figures.audit->mismatches.size());
}

}  // namespace

int metrics(CommandLine& line) {
  Filter target;
  std::optional<std::string> file;
  add_target(line, target);
  line.value("--output", "FILE", file, "Replace this file in one step");
  line.parse({"rdmactl metrics --output /var/lib/prometheus/node-exporter/rdmacg.prom"});

  Figures figures;
  std::string absence;
  try {
    figures = gather(target);
  } catch (const NoDaemon& error) {
    // The file must still be written, or the collector would go on serving old figures.
    absence = error.what();
  }

  const auto produce = [&](const WritePiece& write) {
    SampleWriter writer(line.wants_json(), write);
    figures.cgroups.write(writer, figures.main_groups);
    write_own_ports(writer, figures.own_ports);
    write_devices(writer, figures);
    if (figures.daemon.meter_wanted != "shim") {
      writer.add(kKernelMeter, {}, figures.daemon.meter.kind == model::MeterKind::kernel ? 1 : 0);
      writer.add(kOverflows, {}, figures.daemon.meter_overflows);
    }
    if (const std::string& fingerprint = figures.daemon.policy_fingerprint; !fingerprint.empty())
      writer.add(kPolicyInfo, {writer.label("fingerprint", fingerprint)}, 1);
    writer.add(kDisabled, {}, has_runtime_flag(kDisabledFlag) ? 1 : 0);
    writer.add(kUp, {}, absence.empty() ? 1 : 0);
    writer.finish(absence);
  };
  if (!file) {
    produce([](std::string_view piece) { std::fwrite(piece.data(), 1, piece.size(), stdout); });
  } else {
    value_or_throw(replace_file(*file, produce, 0644));
  }
  if (absence.empty()) return 0;
  if (file) throw Error(absence);
  complain(absence);
  return kExitProblem;
}

}  // namespace rdmacg::cli
