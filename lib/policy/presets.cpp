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

// kubepods-burstable-podID.slice, without the class for a guaranteed pod.
bool is_pod_slice(std::string_view name) {
  const std::size_t pod = name.rfind("-pod");
  return pod != std::string_view::npos && contains(name, "kubepods") &&
         is_pod_id(between(name.substr(pod), "-pod", ".slice"));
}

bool is_container(std::string_view name) {
  // Where the kubelet uses systemd and its runtime does not, the pod's slice stays empty, and each of its containers
  // is in a cgroup called POD-SLICE:RUNTIME:ID.
  if (const std::size_t colon = name.find(':'); colon != std::string_view::npos)
    return is_pod_slice(name.substr(0, colon)) && is_container_id(name.substr(name.rfind(':') + 1));
  return is_container_id(between(name, "docker-", ".scope")) || is_container_id(between(name, "libpod-", ".scope")) ||
         is_container_id(between(name, "libpod-")) || is_container_id(between(name, "libpod-payload-"));
}

// Of "job.ID.MORE", where ID is a number, or for an element of an array NUMBER[INDEX]. Empty for any other name.
std::string_view lsf_job_id(std::string_view name) {
  const std::string_view rest = between(name, "job.");
  const std::string_view id = rest.substr(0, rest.find('.'));
  const std::string_view number = id.substr(0, id.find('['));
  const std::string_view index = id.substr(number.size());
  return made_of(number, kDigits) && (index.empty() || made_of(between(index, "[", "]"), kDigits)) ? id
                                                                                                   : std::string_view();
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets{
      {"@slurm-job",
       true,
       {"/**/slurmstepd.scope/<slurm-job>", "/**/*_slurmstepd.scope/<slurm-job>", "/slurm*/<slurm-user>/<slurm-job>"}},
      // The service is named by the hook's cgroup_prefix, which is pbs_jobs unless the site changes it.
      {"@pbs-job", true, {"/*.service/jobid/<pbs-job>", "/pbs*.slice/pbs*.service/jobid/<pbs-job>"}},
      {"@lsf-job", true, {"/lsf/*/<lsf-job>"}},
      // A kubelet's cgroupRoot and Podman's --cgroup-parent can put these anywhere.
      {"@container",
       false,
       {"/**/<container>", "/**/docker/<container-id>", "/**/<pod-slice>", "/**/kubepods/<pod>",
        "/**/kubepods/*/<pod>"}},
      {"@user", false, {"/user.slice/<user-slice>"}},
  };
  return kPresets;
}

bool placeholder_matches(std::string_view placeholder, std::string_view name) {
  if (placeholder == "<slurm-job>") return made_of(between(name, "job_"), kDigits) || is_sluid(name);
  if (placeholder == "<slurm-user>") return made_of(between(name, "uid_"), kDigits);
  if (placeholder == "<pbs-job>") return made_of(name.substr(0, 1), kDigits) && !name.ends_with(".orphan");
  if (placeholder == "<lsf-job>") return !lsf_job_id(name).empty();
  if (placeholder == "<user-slice>") return made_of(between(name, "user-", ".slice"), kDigits);
  if (placeholder == "<container>") return is_container(name);
  if (placeholder == "<container-id>") return is_container_id(name);
  if (placeholder == "<pod>") return is_pod_id(between(name, "pod"));
  return placeholder == "<pod-slice>" && is_pod_slice(name);
}

JobName job_name(std::string_view cgroup_name) {
  if (is_sluid(cgroup_name)) return {"", std::string(cgroup_name)};
  if (const std::string_view id = lsf_job_id(cgroup_name); !id.empty()) return {std::string(id), ""};
  return {std::string(cgroup_name.starts_with("job_") ? cgroup_name.substr(4) : cgroup_name), ""};
}

}  // namespace rdmacg::policy
