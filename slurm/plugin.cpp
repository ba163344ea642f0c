// The SPANK plugin; docs/slurm.md describes it. It needs only Slurm's header and the standard library.
//
// What a rule can match comes from slurmd's prolog environment, or from the controller's launch of a batch script. A
// job's own environment gives only its name and its request. Every hook returns success, whatever has happened.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <sstream>
#include <utility>

#include "helper.h"

extern "C" {
#include <slurm/spank.h>

// In C++, the macro's constants would be hidden without these.
extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(rdmacg, 1)
}

#ifndef RDMACG_PLUGIN_TO_BIN
#define RDMACG_PLUGIN_TO_BIN "../../bin"
#endif

namespace rdmacg::slurm {
namespace {

constexpr std::uint32_t kBatchStep = 0xfffffffb;
constexpr std::uint32_t kInteractiveStep = 0xfffffffa;
constexpr std::uint32_t kNoValue = 0xfffffffe;
constexpr const char* kShimName = "librdmacg-shim.so";
// The --rdma of sbatch or salloc. Slurm would hide it from a node whose first step has one of its own. With this
// prefix, it passes --export=NONE.
constexpr const char* kJobsRequest = "SLURM_RDMACG_REQUEST";

// Each of Slurm's processes loads the plugin anew, and a slurmstepd serves one step.
struct State {
  std::string rdmactl;
  std::string shim;
  std::string runtime_dir = "/run/rdmacg";
  bool loads_shim = true;
  bool binds_for_apptainer = true;
  std::string request;
  std::time_t started = 0;
  std::uint32_t ended_tasks = 0;
  bool has_failed = false;
} state;

void read_settings(int count, char** settings) {
  Dl_info self{};
  dladdr(&state, &self);
  // Both are named from where the plugin is, and inside a container that may be nowhere.
  const std::filesystem::path folder = std::filesystem::weakly_canonical(self.dli_fname).parent_path();
  state.rdmactl = (folder / RDMACG_PLUGIN_TO_BIN / "rdmactl").lexically_normal();
  state.shim = folder.parent_path() / kShimName;
  for (const std::string_view setting : std::vector<std::string_view>(settings, settings + count)) {
    const std::string_view value = setting.substr(setting.find('=') + 1);
    const bool is_flag = value == "yes" || value == "no";
    if (setting.starts_with("runtime_dir=")) {
      state.runtime_dir = value;
    } else if (setting.starts_with("shim=") && is_flag) {
      state.loads_shim = value == "yes";
    } else if (setting.starts_with("apptainer=") && is_flag) {
      state.binds_for_apptainer = value == "yes";
    } else if (spank_context() == S_CTX_SLURMD) {
      slurm_error("rdmacg: plugstack.conf: \"%s\" is none of shim=no, apptainer=no and runtime_dir=DIR",
                  setting.data());
    }
  }
}

Answer rdmactl(std::vector<std::string> words) {
  words.insert(words.begin(), {state.rdmactl, "__slurm"});
  return run_helper(std::move(words), {"RDMACG_RUNTIME_DIR=" + state.runtime_dir});
}

// Zero if Slurm does not have it here.
template <typename T = std::uint32_t>
T item(spank_t spank, spank_item_t which) {
  T value{};
  return spank_get_item(spank, which, &value) == ESPANK_SUCCESS ? value : T{};
}

std::string job_variable(spank_t spank, const std::string& name) {
  char** variables = item<char**>(spank, S_JOB_ENV);
  for (; variables != nullptr && *variables != nullptr; ++variables) {
    if (std::string_view(*variables).starts_with(name + "=")) return *variables + name.size() + 1;
  }
  return "";
}

std::string own_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

template <typename Work>
int harmlessly(const Work& work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    slurm_info("rdmacg: %s", error.what());
  }
  return ESPANK_SUCCESS;
}

bool drops_a_key(const std::string& earlier, const std::string& later) {
  std::istringstream assignments(earlier);
  for (std::string each; std::getline(assignments, each, ',');) {
    if (("," + later).find("," + each.substr(0, each.find('=') + 1)) == std::string::npos) return true;
  }
  return false;
}

// A mistyped request is refused at submission, where rdmactl is there to tell. On the node it is only ignored.
int take_request(int /*value*/, const char* text, int is_remote) {
  constexpr int kWrongUsage = 2;
  bool is_valid = true;
  harmlessly([&] {
    const std::string earlier = std::exchange(state.request, text == nullptr ? "" : text);
    if (spank_context() == S_CTX_ALLOCATOR) setenv(kJobsRequest, state.request.c_str(), 1);
    // Slurm sends only the last one on. Inside a job, the earlier one is the job's own, and stays.
    const bool is_new_job = spank_context() == S_CTX_ALLOCATOR || own_variable("SLURM_JOB_ID").empty();
    if (is_remote == 0 && is_new_job && drops_a_key(earlier, state.request)) {
      slurm_info("rdmacg: --rdma=%s replaces --rdma=%s; to keep both, join them with a comma", state.request.c_str(),
                 earlier.c_str());
    }
    const Answer answer = is_remote != 0 ? Answer() : rdmactl({"check", state.request});
    is_valid = answer.status != kWrongUsage || answer.lines.empty();
    if (!is_valid) slurm_error("--rdma: %s", answer.lines.front().c_str());
  });
  return is_valid ? ESPANK_SUCCESS : -1;
}

spank_option option{const_cast<char*>("rdma"),
                    const_cast<char*>("KEY=VALUE,..."),
                    const_cast<char*>("RDMA objects that the job needs on each device, such as qp=8192,mr_mem=128G"),
                    1,
                    0,
                    take_request};

void label_job(spank_t spank) {
  char* request = nullptr;
  spank_option_getopt(spank, &option, &request);
  std::vector<std::string> words{"prolog", std::to_string(item(spank, S_JOB_ID)), own_variable("SLURM_JOB_SLUID"),
                                 request == nullptr ? "" : request};
  for (const char* name : {"SLURM_JOB_USER", "SLURM_JOB_ACCOUNT", "SLURM_JOB_PARTITION", "SLURM_JOB_QOS",
                           "SLURM_JOB_GPUS", "SLURM_HET_JOB_ID"}) {
    words.push_back(own_variable(name));
  }
  rdmactl(std::move(words));
}

// The tasks have their cgroups now, and wait for us.
void start_step(spank_t spank) {
  if (item<int>(spank, S_TASK_ID) > 0) return;
  // In any other step, Slurm takes these from the job's environment.
  const bool is_array = item(spank, S_JOB_STEPID) == kBatchStep && item(spank, S_JOB_ARRAY_ID) != 0 &&
                        item(spank, S_JOB_ARRAY_TASK_ID) != kNoValue;
  const std::string array =
      is_array ? std::to_string(item(spank, S_JOB_ARRAY_ID)) + "_" + std::to_string(item(spank, S_JOB_ARRAY_TASK_ID))
               : "";
  // The step for adopted logins has no output, and its labels are the prolog's.
  const bool has_output = item(spank, S_JOB_STEPID) <= kBatchStep;
  const Answer answer = rdmactl({"start", std::to_string(item(spank, S_JOB_ID)), has_output ? state.request : "",
                                 has_output ? " " + job_variable(spank, "SLURM_JOB_NAME") : "", array,
                                 has_output ? job_variable(spank, kJobsRequest) : ""});
  if (item(spank, S_JOB_NODEID) != 0) return;
  for (const std::string& line : answer.lines) slurm_spank_log("rdmacg: %s", line.c_str());
}

void end_task(spank_t spank) {
  state.has_failed |= item<int>(spank, S_TASK_EXIT_STATUS) != 0;
  if (++state.ended_tasks != item(spank, S_JOB_LOCAL_TASK_COUNT)) return;
  const std::uint32_t step = item(spank, S_JOB_STEPID);
  const Answer answer = rdmactl({"end", std::to_string(item(spank, S_JOB_ID)),
                                 step == kBatchStep         ? "batch"
                                 : step == kInteractiveStep ? "interactive"
                                                            : std::to_string(step),
                                 std::to_string(item<uid_t>(spank, S_JOB_UID)), std::to_string(state.started),
                                 state.has_failed ? "1" : "0"});
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  for (const std::string& line : answer.lines) slurm_spank_log("rdmacg on %s: %s", host.data(), line.c_str());
}

// The entries of a list, without ours.
std::string others_in(const std::string& list, std::string_view separators) {
  std::string others;
  for (std::size_t at = 0; at < list.size();) {
    const std::size_t end = std::min(list.find_first_of(separators, at), list.size());
    const std::string entry = list.substr(at, end - at);
    if (!entry.empty() && entry != state.shim && entry != state.runtime_dir) others += entry + separators.front();
    at = end + 1;
  }
  return others;
}

void take_out_of(spank_t spank, const char* name, std::string_view separators) {
  const std::string list = job_variable(spank, name);
  if (list.find(state.shim) == std::string::npos) return;
  const std::string others = others_in(list, separators);
  others.empty() ? spank_unsetenv(spank, name)
                 : spank_setenv(spank, name, others.substr(0, others.size() - 1).c_str(), 1);
}

// Apptainer passes LD_PRELOAD into the image, so the shim and the daemon's folder must follow it.
void bind_for_apptainer(spank_t spank) {
  const std::string apptainers = others_in(job_variable(spank, "APPTAINER_BIND"), ",");
  const std::string singularitys = others_in(job_variable(spank, "SINGULARITY_BIND"), ",");
  // It would ignore a job's SINGULARITY_BIND in favour of our APPTAINER_BIND.
  const bool has_old_name = apptainers.empty() && !singularitys.empty();
  if (has_old_name) spank_unsetenv(spank, "APPTAINER_BIND");
  spank_setenv(spank, has_old_name ? "SINGULARITY_BIND" : "APPTAINER_BIND",
               ((has_old_name ? singularitys : apptainers) + state.shim + "," + state.runtime_dir).c_str(), 1);
}

// This runs as the task, and after Pyxis has entered its container. A step inherits the shim from its batch script,
// and loses it here if it cannot see it.
void load_shim(spank_t spank) {
  if (!state.loads_shim || (state.shim + state.runtime_dir).find_first_of(" :,") != std::string::npos) return;
  const std::string others = others_in(job_variable(spank, "LD_PRELOAD"), ": ");
  // A second copy would charge everything twice.
  if (others.find(kShimName) != std::string::npos) return;
  if (access(state.shim.c_str(), R_OK) == 0 && access((state.runtime_dir + "/shim.sock").c_str(), F_OK) == 0) {
    // Last, because a sanitizer's library insists on being first.
    spank_setenv(spank, "LD_PRELOAD", (others + state.shim).c_str(), 1);
    if (state.runtime_dir != "/run/rdmacg") spank_setenv(spank, "RDMACG_RUNTIME_DIR", state.runtime_dir.c_str(), 1);
    if (state.binds_for_apptainer) bind_for_apptainer(spank);
  } else {
    take_out_of(spank, "LD_PRELOAD", ": ");
    // Apptainer fails if it cannot bind them.
    for (const char* name : {"APPTAINER_BIND", "SINGULARITY_BIND"}) take_out_of(spank, name, ",");
  }
}

}  // namespace
}  // namespace rdmacg::slurm

using namespace rdmacg::slurm;

int slurm_spank_init(spank_t spank, int ac, char** argv) {
  return harmlessly([&] {
    if (spank_context() == S_CTX_ALLOCATOR) unsetenv(kJobsRequest);
    spank_option_register(spank, &option);
    state.started = std::time(nullptr);
    read_settings(ac, argv);
  });
}

// The prolog and the epilog get no call of init.
int slurm_spank_job_prolog(spank_t spank, int ac, char** argv) {
  return harmlessly([&] {
    read_settings(ac, argv);
    label_job(spank);
  });
}

int slurm_spank_job_epilog(spank_t spank, int ac, char** argv) {
  return harmlessly([&] {
    read_settings(ac, argv);
    rdmactl({"epilog", std::to_string(item(spank, S_JOB_ID))});
  });
}

int slurm_spank_task_post_fork(spank_t spank, int /*ac*/, char** /*argv*/) {
  return harmlessly([&] { start_step(spank); });
}

int slurm_spank_task_init(spank_t spank, int /*ac*/, char** /*argv*/) {
  return harmlessly([&] { load_shim(spank); });
}

int slurm_spank_task_exit(spank_t spank, int /*ac*/, char** /*argv*/) {
  return harmlessly([&] { end_task(spank); });
}
