// Prometheus metrics. docs/monitoring.md lists them.
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "base/files.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"

namespace rdmacg::cli {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

struct Metric {
  const char* name;
  MetricType type;
  const char* help;
};

struct CgroupMetric {
  const char* field;
  Metric metric;
};

constexpr std::array kCgroupMetrics{
    CgroupMetric{
        "current",
        {"rdmacg_usage", MetricType::Gauge, "Objects held by a cgroup and its descendants; bytes for mr_mem."}},
    CgroupMetric{"peak", {"rdmacg_peak", MetricType::Gauge, "An upper bound on the most that it has held."}},
    CgroupMetric{"limit", {"rdmacg_limit", MetricType::Gauge, "The cgroup's own limit."}},
    CgroupMetric{"observed_limit", {"rdmacg_observed_limit", MetricType::Gauge, "Its limit in observe mode."}},
    CgroupMetric{"refused", {"rdmacg_refusals_total", MetricType::Counter, "Creates that a limit refused."}},
    CgroupMetric{"would_refuse",
                 {"rdmacg_would_refuse_total", MetricType::Counter,
                  "A lower bound on creates that an observed limit would have refused."}},
};
constexpr Metric kUp{"rdmacg_up", MetricType::Gauge, "Whether rdmacgd answers."};
constexpr Metric kDeviceUsage{"rdmacg_device_usage", MetricType::Gauge,
                              "Objects that metered processes hold on a device."};
constexpr Metric kDeviceCapacity{"rdmacg_device_capacity", MetricType::Gauge, "The size of a device's table."};
constexpr Metric kUnmetered{"rdmacg_unmetered_processes", MetricType::Gauge,
                            "Processes that have a device open without the shim."};
constexpr Metric kMismatches{"rdmacg_audit_mismatches", MetricType::Gauge, "Counts that differ from the kernel's."};

class Families {
 public:
  void add(const Metric& metric, Labels labels, double value) {
    prometheus::MetricFamily& family = families_[metric.name];
    if (family.metric.empty()) family = {metric.name, metric.help, metric.type, {}};
    prometheus::ClientMetric& sample = family.metric.emplace_back();
    sample.label = std::move(labels);
    sample.gauge.value = sample.counter.value = value;
  }

  [[nodiscard]] std::string text() const {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (const auto& [name, family] : families_) all.push_back(family);
    return prometheus::TextSerializer().Serialize(all);
  }

  [[nodiscard]] Json json() const {
    Json samples = Json::array();
    for (const auto& [name, family] : families_) {
      for (const prometheus::ClientMetric& sample : family.metric) {
        Json labels = Json::object();
        for (const auto& label : sample.label) labels[label.name] = label.value;
        samples.push_back({{"name", name}, {"labels", labels}, {"value", sample.gauge.value}});
      }
    }
    return {{"metrics", samples}};
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

// Control characters are spelt out in from_bytes' way, which keeps different names different.
std::string label_text(const std::string& text) {
  if (printable(text) == text) return text;
  std::string safe;
  for (const char c : to_bytes(text))
    safe += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\ufffd{:02x}", static_cast<unsigned char>(c));
  return safe;
}

void add_cgroups(Families& families, const Json& cgroups) {
  for (const Json* entry : principals(cgroups)) {
    const std::string path = entry->at("path");
    // Each run has a new name, which would make a new series.
    if (contains(path, "/@run-")) continue;
    each_usage(*entry, [&](const std::string& device, Resource resource, const Json& figures) {
      if (figures.at("peak") == 0 && figures.at("refused") == 0 && figures.at("limit").is_null() &&
          !figures.contains("observed_limit"))
        return;
      const Labels labels{{"cgroup", label_text(path)},
                          {"job_id", label_text(text_field(*entry, "job"))},
                          {"scope", is_job(*entry) ? "job" : "cgroup"},
                          {"device", label_text(device)},
                          {"resource", key_of(resource)}};
      for (const auto& [field, metric] : kCgroupMetrics) {
        if (const auto value = optional_field<double>(figures, field)) families.add(metric, labels, *value);
      }
    });
  }
}

void add_devices(Families& families, const Json& status) {
  const Json& cgroups = status.at("cgroups");
  const Json totals = cgroups.empty() ? Json::object() : cgroups.front().at("devices");
  for (const Json& device : status.at("devices")) {
    const std::string name = device.at("name");
    for (const Resource resource : kResources) {
      const Labels labels{{"device", label_text(name)}, {"resource", key_of(resource)}};
      families.add(kDeviceUsage, labels,
                   totals.contains(name) ? totals.at(name).at(key_of(resource)).at("current").get<double>() : 0);
      if (const auto size = optional_field<double>(device.at("tables"), key_of(resource)))
        families.add(kDeviceCapacity, labels, *size);
    }
  }
}

void add_audit(Families& families, const Json& devices) {
  try {
    const Json audit = call("Audit", {{"quick", true}});
    for (const Json& device : devices) {
      const auto count = std::count_if(audit.at("unmetered").begin(), audit.at("unmetered").end(),
                                       [&](const Json& process) { return process.at("device") == device.at("name"); });
      families.add(kUnmetered, {{"device", label_text(device.at("name"))}}, static_cast<double>(count));
    }
    families.add(kMismatches, {}, static_cast<double>(audit.at("mismatches").size()));
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.PermissionDenied") throw;
  }
}

}  // namespace

int metrics(const Arguments& arguments) {
  Families families;
  std::string absence;
  try {
    const Json status = call("Status", target_parameters(arguments));
    add_cgroups(families, status.at("cgroups"));
    if (target_name(arguments).empty()) {
      add_devices(families, status);
      add_audit(families, status.at("devices"));
    }
  } catch (const NoDaemon& error) {
    // The file must still be written, or the collector would go on serving old figures.
    absence = error.what();
  }
  families.add(kUp, {}, absence.empty() ? 1 : 0);

  const std::string text = arguments.json ? to_text(families.json(), 2) + "\n" : families.text();
  if (!arguments.file) {
    std::fputs(text.c_str(), stdout);
  } else if (const auto written = replace_file(*arguments.file, text, 0644); !written) {
    throw Failure(written.error());
  }
  if (!absence.empty()) throw Failure(absence);
  return 0;
}

}  // namespace rdmacg::cli
