// What a label may be, and whether a rule's "match" fits.
#pragma once

#include "base/result.h"
#include "model/job_name.h"
#include "protocol/resource.h"

namespace rdmacg::policy {

inline constexpr std::size_t kMaxLabels = 32;
inline constexpr std::size_t kMaxLabelKeyBytes = 64;
inline constexpr std::size_t kMaxLabelBytes = 256;

// Users choose it, so no rule may depend on it.
inline constexpr const char* kNameLabel = "name";

// A label of `match` that a pod's author could choose to suit it, or empty. Such a rule fits no pod.
std::string chosen_by_author(const model::Match& match);

// In lower case.
Result<std::string> parse_label_key(std::string_view key);

// With its keys and its request each in their one spelling.
Result<model::LabelChange> checked(model::LabelChange change);

model::JobFacts applied(const model::LabelChange& change, model::JobFacts facts);

// 0 without the label.
Count gpus_of(const model::Labels& labels);
// Such as "4_1", or empty.
std::string alias_of(const model::Labels& labels);

// The first label of `match` that does not fit, or empty. One that is missing does not fit.
std::string misfit(const model::Match& match, const model::Labels& labels);

// Whether the label is missing because nobody has told us, and not because the cgroup has none. Every job has a user, a
// partition and so on, while a label such as "het", or a site's own, marks only some.
bool is_unknown(const std::string& key, const model::Labels& labels, const model::JobName& job);
// The same for what it asks for. A pod runs before its agent has told of it.
bool has_unknown_request(const model::Labels& labels, const model::JobName& job);

enum class Applies { no, maybe, yes };
// It is `maybe` if it depends on a label that is unknown.
Applies applies(const model::Match& match, const model::Labels& labels, const model::JobName& job);

}  // namespace rdmacg::policy
