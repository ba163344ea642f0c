#include "cli/limits/label.h"

#include <fcntl.h>

#include <filesystem>

#include "base/fd.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/filter.h"
#include "cli/common/output.h"
#include "model/json_fields.h"
#include "policy/labels.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

Result<> spool(const std::filesystem::path& file, const model::LabelChange& change) {
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  const Fd fd(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
  const std::string line = to_text(change) + "\n";
  if (!fd || write(fd.get(), line.data(), line.size()) != std::ssize(line))
    return system_failure("cannot write {}", file.string());
  return {};
}

model::LabelChange with_labels(model::LabelChange change, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos)
      throw UsageError(fmt::format("\"{:.40}\" is not KEY=VALUE, such as account=phys", word));
    if (!change.labels.emplace(word.substr(0, equals), from_bytes(word.substr(equals + 1))).second) {
      throw UsageError(word.substr(0, equals) + " is given twice");
    }
  }
  return value_or_throw<UsageError>(policy::checked(std::move(change)));
}

}  // namespace

Json label_job(const model::LabelChange& change) {
  const std::filesystem::path file =
      fmt::format("{}/{}/{}", runtime_dir(), model::kLabelSpool, model::spool_name(change.job));
  try {
    return call_retrying("Label", change);
  } catch (const NoDaemon& error) {
    if (change.needs_running_job()) throw;
    if (change.ended) {
      // The kernel meter keeps the job for the next daemon, which will want its labels. But that may never come.
      constexpr std::size_t kMostKept = 1024;
      if (!has_runtime_flag(kKernelMeterFlag) || list_folder(file.parent_path()).size() > kMostKept)
        unlink(file.c_str());
      return nullptr;
    }
    // The daemon reads it when it starts, and before the job's next change.
    const bool was_absent = !daemon_absence().empty();
    if (const Result<> kept = spool(file, change); !kept)
      throw Error(fmt::format("{}, and {}", error.what(), kept.error()));
    // One that has started meanwhile may have looked already.
    return was_absent && daemon_absence().empty() ? call("Label", change) : Json();
  }
}

std::string bounds_text(const Json& reply) {
  std::vector<std::string> parts;
  for (const auto& [key, bounds] : reply.at("bounds").get<std::map<std::string, std::map<std::string, Count>>>()) {
    std::map<Count, std::vector<std::string>> devices_by_bound;
    for (const auto& [device, bound] : bounds) devices_by_bound[bound].push_back(device);
    for (const auto& [bound, devices] : devices_by_bound) {
      parts.push_back(fmt::format("{}={} on {}", key, amount_text(resource_named(key).value_or(Resource::other), bound),
                                  join(devices, ", ")));
    }
  }
  return join(parts, "; ");
}

int label(CommandLine& line) {
  Filter target;
  std::optional<std::string> request;
  std::vector<std::string> words;
  add_job(line, target);
  line.value("--request", "KEY=VALUE,...", request, "What the job asks for, as with sbatch --rdma");
  line.list("LABELS", "", words, "CGROUP, unless --job or --pod is given, then KEY=VALUE...; KEY= removes one");
  line.parse({"rdmactl label --job 1234 account=phys gpus=4", "rdmactl label /system.slice/db.service tier="});
  take_target(line, words, target);
  const model::LabelChange change = with_labels({.job = target.job.value_or(""), .request = request}, words);
  if (words.empty() && !request) throw UsageError("give at least one KEY=VALUE; rdmactl explain shows the labels");

  Json parameters = change;
  parameters.update(target.target_parameters());
  const Json reply = target.job ? label_job(change) : call("Label", parameters);
  if (reply.is_null()) complain("rdmacgd does not answer; it gets these labels when it is back");
  if (line.wants_json()) print_json(reply.is_null() ? Json{{"labels", change.labels}, {"pending", true}} : reply);
  if (reply.is_null()) return 0;
  if (const std::string bounds = bounds_text(reply); !bounds.empty())
    complain("the request is above what may be asked for, so the limit is " + bounds);
  return 0;
}

}  // namespace rdmacg::cli
