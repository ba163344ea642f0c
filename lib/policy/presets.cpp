#include "policy/presets.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace rdmacg::policy {
namespace {

constexpr std::string_view kDigits = "0123456789";

Spelling operator+(Spelling first, const Spelling& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Spelling exactly(std::size_t count, std::string_view alphabet) { return Spelling(count, {bytes_in(alphabet)}); }

Spelling at_least(std::size_t count, std::string_view alphabet) {
  return exactly(count, alphabet) + Spelling{{bytes_in(alphabet), true}};
}

// It starts with a digit, and does not end in ".orphan": some byte differs from that, counted from the end.
std::vector<Spelling> pbs_job_spellings() {
  constexpr std::string_view kOrphan = ".orphan";
  std::vector<Spelling> spellings;
  for (std::size_t differs = 0; differs < kOrphan.size(); ++differs) {
    const Spelling rest = glob_spelling(kOrphan.substr(differs + 1));
    const Spelling other{{bytes_but(kOrphan.substr(differs, 1))}};
    spellings.push_back(exactly(1, kDigits) + rest);
    spellings.push_back(exactly(1, kDigits) + glob_spelling("*") + other + rest);
  }
  return spellings;
}

std::map<std::string_view, std::vector<Spelling>> all_spellings() {
  const auto glob = [](std::string_view text) { return glob_spelling(text); };
  const Spelling number = at_least(1, kDigits);
  const Spelling sluid = glob("s") + exactly(13, "0123456789ABCDEFGHJKMNPQRSTVWXYZ");  // Crockford's base 32
  const Spelling container = exactly(64, "0123456789abcdef");
  const Spelling pod = at_least(32, "0123456789abcdef-_");
  // kubepods-burstable-podID.slice, without the class for a guaranteed pod.
  const auto pod_slice = [&](const ByteSet& wild) {
    return glob_spelling("*kubepods*-pod", wild) + pod + glob(".slice");
  };
  const Spelling lsf_job = glob("job.") + number;
  const Spelling lsf_element = lsf_job + glob("[") + number + glob("]");
  return {
      {"<slurm-job>", {glob("job_") + number, sluid}},
      {"<sluid>", {sluid}},
      {"<slurm-user>", {glob("uid_") + number}},
      {"<pbs-job>", pbs_job_spellings()},
      {"<lsf-job>", {lsf_job, lsf_job + glob(".*"), lsf_element, lsf_element + glob(".*")}},
      {"<user-slice>", {glob("user-") + number + glob(".slice")}},
      {"<container>",
       {glob("docker-") + container + glob(".scope"), glob("libpod-") + container + glob(".scope"),
        glob("libpod-") + container, glob("libpod-payload-") + container}},
      {"<container-id>", {container}},
      {"<pod>", {glob("pod") + pod}},
      // Where the kubelet uses systemd and its runtime does not, the pod's slice stays empty, and each of its
      // containers is in a cgroup called POD-SLICE:RUNTIME:ID.
      {"<pod-slice>", {pod_slice(bytes_but("")), pod_slice(bytes_but(":")) + glob(":*:") + container}},
  };
}

}  // namespace

// A cgroup is called by the first that matches it.
const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets = [] {
    using Globs = std::vector<std::string_view>;
    const auto all_of = [](const std::vector<Globs>& lists) {
      Globs all;
      for (const Globs& globs : lists) all.insert(all.end(), globs.begin(), globs.end());
      return all;
    };
    const Globs slurm{"/**/slurmstepd.scope/<slurm-job>", "/**/*_slurmstepd.scope/<slurm-job>",
                      "/slurm*/<slurm-user>/<slurm-job>"};
    // The service is named by the hook's cgroup_prefix, which is pbs_jobs unless the site changes it.
    const Globs pbs{"/*.service/jobid/<pbs-job>", "/pbs*.slice/pbs*.service/jobid/<pbs-job>"};
    const Globs lsf{"/lsf/*/<lsf-job>"};
    // A kubelet's cgroupRoot and Podman's --cgroup-parent can put these anywhere.
    const Globs pods{"/**/<pod-slice>", "/**/kubepods/<pod>", "/**/kubepods/*/<pod>"};
    const Globs containers{"/**/<container>", "/**/docker/<container-id>"};
    return std::vector<Preset>{{"@slurm-job", true, false, slurm},
                               {"@pbs-job", true, false, pbs},
                               {"@lsf-job", true, false, lsf},
                               {"@pod", true, false, pods},
                               {"@container", false, false, all_of({containers, pods})},
                               {"@user", false, false, {"/user.slice/<user-slice>"}},
                               {"@job", true, true, all_of({slurm, pbs, lsf})}};
  }();
  return kPresets;
}

const std::vector<Spelling>& spellings_of(std::string_view placeholder) {
  static const auto kSpellings = all_spellings();
  return kSpellings.at(placeholder);
}

bool placeholder_matches(std::string_view placeholder, std::string_view name) {
  return std::ranges::any_of(spellings_of(placeholder), [&](const Spelling& each) { return is_spelt(name, each); });
}

JobName job_name(std::string_view cgroup_name) {
  if (placeholder_matches("<pod>", cgroup_name) || placeholder_matches("<pod-slice>", cgroup_name)) {
    const std::string_view rest = cgroup_name.substr(cgroup_name.rfind("pod", cgroup_name.find(':')) + 3);
    std::string uid(rest.substr(0, rest.find('.')));
    std::ranges::replace(uid, '_', '-');
    return {"", uid};
  }
  if (placeholder_matches("<sluid>", cgroup_name)) return {"", std::string(cgroup_name)};
  if (placeholder_matches("<lsf-job>", cgroup_name)) return {std::string(split(cgroup_name, ".").at(1)), ""};
  return {std::string(cgroup_name.starts_with("job_") ? cgroup_name.substr(4) : cgroup_name), ""};
}

}  // namespace rdmacg::policy
