#include "policy/labels.h"

#include "base/text.h"
#include "policy/limit.h"

namespace rdmacg::policy {
namespace {

Result<model::Labels> checked_labels(const model::Labels& labels) {
  if (labels.size() > kMaxLabels) return failure("a cgroup has at most {} labels", kMaxLabels);
  model::Labels clean;
  for (const auto& [typed, text] : labels) {
    const Result<std::string> key = parse_label_key(typed);
    if (!key) return tl::make_unexpected(key.error());
    const std::string value(trimmed(text));
    if (value.size() > kMaxLabelBytes) return failure("{}: a label has at most {} bytes", *key, kMaxLabelBytes);
    if (*key == "gpus" && !value.empty() && !parse_number<std::uint16_t>(value)) {
      return failure("gpus: \"{:.40}\" is not a number of GPUs", value);
    }
    if (!clean.emplace(*key, value).second) return failure("{} is given twice", *key);
  }
  return clean;
}

}  // namespace

Result<std::string> parse_label_key(std::string_view key) {
  std::string name = lower_case(trimmed(key));
  if (name.empty() || name.size() > kMaxLabelKeyBytes ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") != std::string::npos) {
    return failure("\"{:.40}\" is no name for a label; use up to {} letters, digits, dots, dashes and underscores", key,
                   kMaxLabelKeyBytes);
  }
  return name;
}

Result<model::LabelChange> checked(model::LabelChange change) {
  constexpr std::size_t kMaxPodNameBytes = 63 + 1 + 253;
  for (const std::string* name : {&change.job, &change.sluid}) {
    const bool is_pod = name == &change.job && std::ranges::count(*name, '/') == 1;
    const bool fits =
        is_pod ? name->size() <= kMaxPodNameBytes : name->size() <= kMaxLabelKeyBytes && !contains(*name, "/");
    if (!fits || name->starts_with('.') || printable(*name) != *name) {
      return failure("no job can be called \"{:.40}\"", *name);
    }
  }
  for (model::Labels* labels : {&change.labels, &change.defaults}) {
    Result<model::Labels> clean = checked_labels(*labels);
    if (!clean) return tl::make_unexpected(clean.error());
    *labels = std::move(*clean);
  }
  if (!change.request) return change;
  return parse_request(*change.request).map([&](const LimitSet& limits) {
    change.request = join(to_assignments(limits), ",");
    return change;
  });
}

model::JobFacts applied(const model::LabelChange& change, model::JobFacts facts) {
  if (change.replace) facts = {};
  for (const auto& [key, value] : change.labels) facts.labels[key] = value;
  facts.labels.insert(change.defaults.begin(), change.defaults.end());
  std::erase_if(facts.labels, [](const auto& label) { return label.second.empty(); });
  if (!change.request) return facts;
  LimitSet request = change.raise ? parse_request(facts.request).value_or(LimitSet()) : LimitSet();
  const LimitSet asked = parse_request(*change.request).value_or(LimitSet());
  for (const Resource resource : kResources) {
    std::optional<Limit>& old = request[resource];
    const std::optional<Limit>& now = asked[resource];
    // Limits of two forms cannot be compared here, and the earlier one is what the job's other steps rely on.
    if (now && (!old || now->kind == Limit::Kind::max || (now->kind == old->kind && now->value > old->value)))
      old = now;
  }
  facts.request = join(to_assignments(request), ",");
  return facts;
}

Count gpus_of(const model::Labels& labels) { return parse_number<Count>(model::label_of(labels, "gpus")).value_or(0); }

std::string alias_of(const model::Labels& labels) {
  for (const char* key : {"array", "het"}) {
    if (std::string name = model::label_of(labels, key); model::is_alias(name) && !name.ends_with('*')) return name;
  }
  return "";
}

std::string misfit(const model::Match& match, const model::Labels& labels) {
  for (const auto& [key, globs] : match) {
    const auto label = labels.find(key);
    const auto fits = [&](const std::string& glob) { return glob_matches(glob, label->second); };
    if (label == labels.end() || std::ranges::none_of(globs, fits)) return key;
  }
  return "";
}

std::string chosen_by_author(const model::Match& match) {
  if (match.contains("owner")) return "owner";
  for (const char* key : {"service_account", "priority_class"}) {
    if (match.contains(key) && !match.contains("namespace")) return key;
  }
  return "";
}

// The agent gives every pod an owner.
bool has_unknown_request(const model::Labels& labels, const model::JobName& job) {
  return job.is_pod() && !labels.contains("owner");
}

bool is_unknown(const std::string& key, const model::Labels& labels, const model::JobName& job) {
  if (labels.contains(key)) return false;
  if (key == "gpus") return true;
  if (job.is_pod())
    return key == "namespace" ||
           (has_unknown_request(labels, job) && (key == "service_account" || key == "priority_class"));
  // Slurm tells of the account together with the user, and a site need not have accounts.
  if (key == "account") return !job.empty() && !labels.contains("user");
  return !job.empty() && (key == "user" || key == "partition" || key == "qos" || key == "cluster");
}

Applies applies(const model::Match& match, const model::Labels& labels, const model::JobName& job) {
  if (job.is_pod() && !chosen_by_author(match).empty()) return Applies::no;
  if (misfit(match, labels).empty()) return Applies::yes;
  model::Match known = match;
  std::erase_if(known, [&](const auto& entry) { return is_unknown(entry.first, labels, job); });
  return misfit(known, labels).empty() ? Applies::maybe : Applies::no;
}

}  // namespace rdmacg::policy
