#include "cli/labels.h"

#include <fcntl.h>

#include <filesystem>

#include "base/fd.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "model/json_fields.h"
#include "policy/labels.h"
#include "policy/limit.h"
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

model::LabelChange typed_change(const Arguments& arguments) {
  model::LabelChange change{.job = from_bytes(arguments.job.value_or("")), .request = arguments.request};
  for (const std::string& word : arguments.words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos)
      throw Failure(fmt::format("\"{:.40}\" is not KEY=VALUE, such as account=phys", word), kExitUsage);
    if (!change.labels.emplace(word.substr(0, equals), from_bytes(word.substr(equals + 1))).second) {
      throw Failure(word.substr(0, equals) + " is given twice", kExitUsage);
    }
  }
  const Result<model::LabelChange> checked = policy::checked(change);
  if (!checked) throw Failure(checked.error(), kExitUsage);
  return *checked;
}

}  // namespace

Json label_job(const model::LabelChange& change) {
  const std::filesystem::path file = fmt::format("{}/{}/{}", runtime_dir(), model::kLabelSpool, change.job);
  try {
    return call_insistently("Label", change);
  } catch (const NoDaemon& error) {
    if (model::is_alias(change.job)) throw;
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
      throw Failure(fmt::format("{}, and {}", error.what(), kept.error()));
    // One that has started meanwhile may have looked already.
    return was_absent && daemon_absence().empty() ? call("Label", change) : Json();
  }
}

std::string bounds_text(const Json& reply) {
  std::vector<std::string> parts;
  for (const auto& [key, bounds] : reply.value("bounds", std::map<std::string, std::map<std::string, Count>>())) {
    std::map<Count, std::vector<std::string>> devices_by_bound;
    for (const auto& [device, bound] : bounds) devices_by_bound[bound].push_back(device);
    for (const auto& [bound, devices] : devices_by_bound) {
      parts.push_back(fmt::format("{}={} on {}", key,
                                  amount_text(model::resource_named(key).value_or(Resource::other), bound),
                                  join(devices, ", ")));
    }
  }
  return join(parts, "; ");
}

std::string labels_text(const model::Labels& labels) {
  std::vector<std::string> words;
  words.reserve(labels.size());
  for (const auto& [key, value] : labels) words.push_back(fmt::format("{}={}", key, shell_word(value)));
  return join(words, " ");
}

int label(const Arguments& arguments) {
  Arguments rest = arguments;
  const Json target = take_target(rest);
  const model::LabelChange change = typed_change(rest);
  if (rest.words.empty() && !rest.request)
    throw Failure("give at least one KEY=VALUE; rdmactl explain shows the labels", kExitUsage);
  Json parameters = change;
  parameters.update(target);
  const Json reply = arguments.job ? label_job(change) : call("Label", parameters);
  if (reply.is_null()) complain("rdmacgd does not answer; it gets these labels when it is back");
  if (arguments.json) print_json(reply.is_null() ? Json{{"labels", change.labels}, {"pending", true}} : reply);
  if (reply.is_null()) return 0;
  if (const std::string bounds = bounds_text(reply); !bounds.empty())
    complain("the request is above what may be asked for, so the limit is " + bounds);
  return 0;
}

}  // namespace rdmacg::cli
