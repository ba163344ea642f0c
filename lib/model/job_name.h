#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"
#include "model/labels.h"

namespace rdmacg::model {

// Whether a name is that of an array's task or a heterogeneous job's part, or of all of them: 4_1, 4+1, 4_*, 4+*.
inline bool is_alias(std::string_view name) {
  const std::size_t mark = name.find_first_not_of("0123456789");
  if (mark == 0 || mark == std::string_view::npos || (name[mark] != '_' && name[mark] != '+')) return false;
  return name.substr(mark + 1) == "*" || parse_number<std::uint32_t>(name.substr(mark + 1));
}

// NAMESPACE/NAME, which may be a glob, or a pod's UID.
inline bool is_pod_name(std::string_view name) {
  return contains(name, "/") ||
         (name.size() >= 32 && name.find_first_not_of("0123456789abcdef-") == std::string_view::npos);
}

struct PodName {
  std::string space;
  std::string name;
};

// Empty unless it is NAMESPACE/NAME.
inline std::optional<PodName> split_pod_name(const std::string& job) {
  const std::size_t slash = job.find('/');
  if (slash == std::string::npos) return std::nullopt;
  return PodName{job.substr(0, slash), job.substr(slash + 1)};
}

// The kubelet gives a static pod a hash, where the API server gives others a UUID.
inline bool is_static_pod(std::string_view uid) { return !contains(uid, "-"); }

// In a sentence: "job 17", or "pod team/trainer-0".
inline std::string job_title(const std::string& name) { return (is_pod_name(name) ? "pod " : "job ") + name; }
inline const char* job_option(std::string_view name) { return is_pod_name(name) ? "--pod" : "--job"; }

inline std::string cluster_in(const Labels& labels) { return label_of(labels, "cluster"); }

// A pod is a job too.
struct JobName {
  std::string id;       // a number for Slurm, such as "17"; for PBS "17.server"; for a pod "NAMESPACE/NAME"
  std::string sluid;    // Slurm's unique name or a pod's UID, where the cgroup goes by that
  std::string alias;    // such as "4_1"
  std::string cluster;  // empty if no label tells it

  // From the "job" and "sluid" of a report.
  static JobName from_label(const std::string& label, const std::string& sluid) {
    return {label == sluid ? "" : label, sluid};
  }

  [[nodiscard]] bool empty() const { return id.empty() && sluid.empty(); }
  [[nodiscard]] const std::string& label() const { return id.empty() ? sluid : id; }
  // As its owner knows it.
  [[nodiscard]] const std::string& shown() const { return alias.empty() ? label() : alias; }
  [[nodiscard]] std::string title() const { return job_title(shown()); }
  [[nodiscard]] bool is_pod() const { return is_pod_name(label()); }

  [[nodiscard]] bool answers_to(std::string_view wanted) const {
    if (is_alias(wanted)) return glob_matches(wanted, alias);
    if (contains(wanted, "/")) return glob_matches(wanted, id);
    return !wanted.empty() &&
           (wanted == id || id.starts_with(std::string(wanted) + ".") || lower_case(wanted) == lower_case(sluid));
  }

  bool operator==(const JobName&) const = default;
};

// As its owner writes it.
inline std::string request_text(const JobName& job, const std::string& request) {
  return (job.is_pod() ? kRequestAnnotation + std::string(": ") : "--rdma=") + request;
}

}  // namespace rdmacg::model
