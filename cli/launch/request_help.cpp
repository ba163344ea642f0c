#include "cli/launch/request_help.h"

#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"
#include "policy/reader.h"

namespace rdmacg::cli {
namespace {

std::string scope_of(const policy::Rule& rule) {
  std::vector<std::string> words;
  for (const auto& [label, globs] : rule.match) words.push_back(fmt::format("{}={}", label, join(globs, ",")));
  if (words.empty()) words.emplace_back("every job");
  if (rule.device != "*") words.push_back("on " + rule.device);
  return join(words, " ");
}

void print_bounds(const policy::Policy& files) {
  Table table({{"KEY"}, {"DEFAULT", Table::Style::number}, {"AT MOST", Table::Style::number}, {"FOR"}});
  std::size_t rows = 0;
  for (const policy::Rule* rule : files.rules()) {
    const bool is_for_jobs = rule->cgroup == "@slurm-job" || rule->cgroup == "@job" || rule->cgroup.ends_with("/job_*");
    for (const Resource resource : kResources) {
      const auto text_of = [&](const policy::LimitSet& set) {
        return set[resource] ? policy::to_string(resource, *set[resource]) : "-";
      };
      if (!is_for_jobs || rule->mode == policy::Mode::observe ||
          (!rule->limits[resource] && !rule->may_request[resource]))
        continue;
      table.add({key_of(resource), text_of(rule->limits), text_of(rule->may_request), scope_of(*rule)});
      ++rows;
    }
  }
  if (rows == 0) return print_line("The policy gives jobs no limits, so --rdma has none to raise.");
  table.print();
  print_line("A later row overrides an earlier one. With no AT MOST, a job gets no more than the default.");
}

}  // namespace

void print_request_help() {
  print_line("--rdma=KEY=VALUE,... asks for RDMA objects on each device, such as --rdma=qp=8192,mr_mem=128G");
  for (const Resource resource : kResources)
    print_line(fmt::format("  {:11}{}", key_of(resource), info_of(resource).plural));
  const std::string path = daemon_absence().empty() ? to_bytes(describe_daemon().policy) : policy::kDefaultPolicyPath;
  const Result<policy::Policy> files = policy::load(path, policy::IfMissing::go_on);
  if (!files || files->files.empty()) {
    print_line("This machine has no policy that you can read. For the defaults and bounds, run this in a job:");
    print_line("  rdmactl explain --all --job $SLURM_JOB_ID");
    return;
  }
  print_bounds(*files);
  if (files->has_guarantee())
    print_line(
        "A job is guaranteed a part of each table by its share of a node's CPUs and GPUs. --rdma does not change "
        "that.");
}

}  // namespace rdmacg::cli
