// What root says about a job or a cgroup.
#pragma once

#include <algorithm>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace rdmacg::model {

using Labels = std::map<std::string, std::string>;

// The globs that a rule wants of each label.
using Match = std::map<std::string, std::vector<std::string>>;

// Empty if there is no such label.
inline std::string label_of(const Labels& labels, const std::string& key) {
  const auto found = labels.find(key);
  return found == labels.end() ? "" : found->second;
}

struct JobFacts {
  Labels labels;
  std::string request;  // what its owner asked for, as "qp=8192,mr_mem=128G"

  bool operator==(const JobFacts&) const = default;
};

// The parameters of the method Label.
struct LabelChange {
  std::string job;
  std::string sluid;  // another name of that job
  Labels labels;      // an empty value removes one
  Labels defaults;    // set only where there is no such label yet
  std::optional<std::string> request;
  bool replace = false;  // the job starts afresh
  bool ended = false;    // no further cgroup of the job will come
  bool raise = false;    // the request adds to the one that is there

  // An alias is itself a label, and a pod's name is no pod without its UID.
  [[nodiscard]] bool needs_running_job() const;
};

void to_json(nlohmann::json& json, const LabelChange& change);
void from_json(const nlohmann::json& json, LabelChange& change);

// Below the runtime folder. A job's changes that the daemon did not get wait there in a file, one to a line.
inline constexpr const char* kLabelSpool = "labels";
inline std::string spool_name(std::string job) {
  std::ranges::replace(job, '/', '_');
  return job;
}

// On a pod, this is what --rdma is for a Slurm job.
inline constexpr const char* kRequestAnnotation = "rdmacg.io/request";

}  // namespace rdmacg::model
