#include "policy/presets.h"

#include <algorithm>

#include "base/text.h"

namespace rdmacg::policy {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdef";

bool made_of(std::string_view text, std::string_view alphabet) {
  return !text.empty() && text.find_first_not_of(alphabet) == std::string_view::npos;
}

// What is left between a prefix and a suffix; empty if either is missing.
std::string_view between(std::string_view name, std::string_view prefix, std::string_view suffix = "") {
  if (name.size() < prefix.size() + suffix.size() || !name.starts_with(prefix) || !name.ends_with(suffix)) return {};
  return name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
}

// "s" and 13 characters of Crockford's base 32.
bool is_sluid(std::string_view name) {
  return name.size() == 14 && made_of(between(name, "s"), "0123456789ABCDEFGHJKMNPQRSTVWXYZ");
}

bool is_container_id(std::string_view id) { return id.size() == 64 && made_of(id, kHexDigits); }

bool is_pod_id(std::string_view id) { return id.size() >= 32 && made_of(id, "0123456789abcdef-_"); }

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets{
      {"@slurm-job",
       true,
       {"/**/slurmstepd.scope/<slurm-job>", "/**/*_slurmstepd.scope/<slurm-job>", "/slurm*/<slurm-user>/<slurm-job>"}},
      {"@pbs-job", true, {"/pbs*.service/jobid/<pbs-job>", "/pbs*.slice/pbs*.service/jobid/<pbs-job>"}},
      {"@container",
       false,
       {"/**/<engine-scope>", "/docker/<container-id>", "/libpod_parent/<libpod>", "/**/<pod-slice>", "/kubepods/<pod>",
        "/kubepods/*/<pod>"}},
      {"@user", false, {"/user.slice/<user-slice>"}},
  };
  return kPresets;
}

bool placeholder_matches(std::string_view placeholder, std::string_view name) {
  if (placeholder == "<slurm-job>") return made_of(between(name, "job_"), kDigits) || is_sluid(name);
  if (placeholder == "<slurm-user>") return made_of(between(name, "uid_"), kDigits);
  if (placeholder == "<pbs-job>") return made_of(name.substr(0, 1), kDigits) && !name.ends_with(".orphan");
  if (placeholder == "<user-slice>") return made_of(between(name, "user-", ".slice"), kDigits);
  if (placeholder == "<container-id>") return is_container_id(name);
  if (placeholder == "<libpod>") return is_container_id(between(name, "libpod-"));
  if (placeholder == "<pod>") return is_pod_id(between(name, "pod"));
  if (placeholder == "<engine-scope>") {
    return is_container_id(between(name, "docker-", ".scope")) || is_container_id(between(name, "libpod-", ".scope"));
  }
  // kubepods-burstable-podID.slice, without the class for a guaranteed pod.
  const std::size_t pod = name.rfind("-pod");
  return placeholder == "<pod-slice>" && contains(name, "kubepods") && pod != std::string_view::npos &&
         is_pod_id(between(name.substr(pod), "-pod", ".slice"));
}

JobName job_name(std::string_view cgroup_name) {
  if (is_sluid(cgroup_name)) return {"", std::string(cgroup_name)};
  return {std::string(cgroup_name.starts_with("job_") ? cgroup_name.substr(4) : cgroup_name), ""};
}

}  // namespace rdmacg::policy
