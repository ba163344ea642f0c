#include "kubernetes/agent/pod.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "policy/labels.h"
#include "policy/limit.h"

namespace rdmacg::agent {
namespace {

constexpr const char* kMirrorAnnotation = "kubernetes.io/config.mirror";
constexpr std::array kStatusLists{"initContainerStatuses", "containerStatuses"};

// An object with no members if there is none.
const Json& member(const Json& object, const char* key) {
  static const Json kNone = Json::object();
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? kNone : *found;
}

// The API server has written it in its one form, such as "2", "250m" or "1k".
double quantity_of(const std::string& text) {
  char* unit = nullptr;
  const double number = std::strtod(text.c_str(), &unit);
  const std::map<std::string_view, double> units{{"n", 1e-9}, {"u", 1e-6}, {"m", 1e-3}, {"k", 1e3}, {"Ki", 1024}};
  return std::clamp(units.contains(unit) ? number * units.at(unit) : number, 0.0, 65535.0);
}

bool is_our_annotation(std::string_view key) { return key.starts_with("rdmacg"); }

// Such as nvidia.com/gpu.
bool is_gpu(std::string_view resource) { return resource.ends_with("/gpu"); }
bool is_cpu(std::string_view resource) { return resource == "cpu"; }

using IsMeant = bool (*)(std::string_view resource);

double sum_of(const Json& quantities, IsMeant is_meant) {
  double sum = 0;
  for (const auto& [resource, quantity] : quantities.items()) sum += is_meant(resource) ? quantity_of(quantity) : 0;
  return sum;
}

// As the scheduler has it. Init containers run one by one, beside the sidecars that came before them.
double request_of(const Json& spec, IsMeant is_meant) {
  const auto asked_by = [&](const Json& each) {
    return sum_of(member(member(each, "resources"), "requests"), is_meant);
  };
  double lasting = 0;
  double most = asked_by(spec);
  for (const Json& container : member(spec, "initContainers")) {
    most = std::max(most, lasting + asked_by(container));
    if (text_field(container, "restartPolicy") == "Always") lasting += asked_by(container);
  }
  for (const Json& container : member(spec, "containers")) lasting += asked_by(container);
  return std::min(std::max(most, lasting) + sum_of(member(spec, "overhead"), is_meant), 65535.0);
}

// KIND/NAME. A pod that nothing controls is its own owner, and so is a static one.
std::string owner_of(const Json& metadata) {
  for (const Json& owner : member(metadata, "ownerReferences")) {
    const std::string kind = text_field(owner, "kind");
    const std::string name = text_field(owner, "name");
    if (!owner.value("controller", false) || kind == "Node") continue;
    // A Deployment makes a ReplicaSet for each version, and names it so.
    const std::string ending = "-" + text_field(member(metadata, "labels"), "pod-template-hash");
    return kind == "ReplicaSet" && name.ends_with(ending) ? "Deployment/" + name.substr(0, name.size() - ending.size())
                                                          : fmt::format("{}/{}", kind, name);
  }
  return "Pod/" + text_field(metadata, "name");
}

// The kubelet lists containers as waiting before it has made the pod's cgroup.
bool has_started(const Json& status) {
  return std::ranges::any_of(kStatusLists, [&](const char* list) {
    return std::ranges::any_of(member(status, list), [](const Json& container) {
      return member(container, "state").contains("running") || member(container, "state").contains("terminated");
    });
  });
}

Count failures_in(const Json& status) {
  Count failures = 0;
  for (const char* list : kStatusLists) {
    for (const Json& container : member(status, list)) {
      for (const char* state : {"state", "lastState"}) {
        if (member(member(container, state), "terminated").value("exitCode", 0) == 0) continue;
        failures += 1 + container.value("restartCount", Count{0});
      }
    }
  }
  return failures;
}

}  // namespace

bool is_needed_key(std::string_view key) {
  static const std::vector<std::string_view> kKeys = split(
      "type object code message items metadata resourceVersion uid namespace name annotations labels pod-template-hash "
      "ownerReferences kind controller spec serviceAccountName priorityClassName containers initContainers "
      "restartPolicy resources requests overhead cpu status containerStatuses initContainerStatuses state lastState "
      "running terminated exitCode restartCount",
      " ");
  return std::ranges::count(kKeys, key) != 0 || is_gpu(key) || key == kMirrorAnnotation || is_our_annotation(key);
}

Pod pod_of(const Json& object) {
  const Json& metadata = object.at("metadata");
  const Json& spec = member(object, "spec");
  const Json& annotations = member(metadata, "annotations");
  const std::string space = metadata.at("namespace");
  const std::string mirrored = text_field(annotations, kMirrorAnnotation);
  const bool is_mirror = mirrored.size() == 32 && mirrored.find_first_not_of("0123456789abcdef") == std::string::npos;
  Pod pod{.name = {fmt::format("{}/{}", space, text_field(metadata, "name")),
                   is_mirror ? mirrored : text_field(metadata, "uid")},
          .has_started = has_started(member(object, "status")),
          .failures = failures_in(member(object, "status"))};
  // Its author can write an owner of any length, and that must not cost it its labels.
  std::string owner = fmt::format("{}/{}", space, owner_of(metadata));
  std::erase_if(owner, [](char c) { return c <= ' ' || c > '~'; });
  pod.facts.labels = {{"owner", owner.substr(0, policy::kMaxLabelBytes)},
                      {"service_account", text_field(spec, "serviceAccountName")},
                      {"priority_class", text_field(spec, "priorityClassName")},
                      {"cpus", fmt::format("{}", std::round(request_of(spec, is_cpu) * 1000) / 1000)},
                      {"gpus", std::to_string(std::lround(request_of(spec, is_gpu)))}};
  for (const auto& [key, value] : annotations.items()) {
    if (is_our_annotation(key) && key != model::kRequestAnnotation)
      pod.bad_request = fmt::format("The annotation {} is ignored{}", key, did_you_mean(model::kRequestAnnotation));
  }
  if (const std::string request = text_field(annotations, model::kRequestAnnotation); !trimmed(request).empty()) {
    const Result<policy::LimitSet> limits = policy::parse_request(request);
    if (limits) {
      pod.facts.request = join(policy::to_assignments(*limits), ",");
    } else {
      pod.bad_request = fmt::format("The annotation {} is ignored, and changes no limit: {}", model::kRequestAnnotation,
                                    limits.error());
    }
  }
  return pod;
}

}  // namespace rdmacg::agent
