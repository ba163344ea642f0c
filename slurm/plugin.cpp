// The SPANK plugin; docs/slurm.md describes it. It needs only Slurm's headers and the standard library.
//
// What a rule can match comes from slurmd's prolog environment, or from the controller's launch of a batch script. A
// job's own environment gives only its name, its request, and the GPUs that Slurm has written there.
// Every hook returns success, whatever has happened.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <utility>

#include "helper.h"
#include "job_gres.h"
#include "refusal_watch.h"
#include "release.h"

extern "C" {
// What SPANK_PLUGIN would define, but for a version that is not constant.
extern const char plugin_name[] = "rdmacg";
extern const char plugin_type[] = "spank";
extern const unsigned int spank_plugin_version = 1;
unsigned int plugin_version = rdmacg::slurm::running_release();
}

namespace rdmacg::slurm {
namespace {

constexpr std::uint32_t kBatchStep = 0xfffffffb;
constexpr std::uint32_t kInteractiveStep = 0xfffffffa;
constexpr std::uint32_t kNoValue = 0xfffffffe;
constexpr const char* kShimName = "librdmacg-shim.so";
// Slurm passes on only the last --rdma, so these carry them all. The first is for sbatch and salloc, and the second for
// srun. With this prefix, they pass --export=NONE.
constexpr const char* kJobsRequests = "SLURM_RDMACG_REQUEST";
constexpr const char* kStepsRequests = "SLURM_RDMACG_STEP_REQUEST";
// The same for the prolog, where Slurm puts SPANK_ before it.
constexpr const char* kPrologsRequests = "RDMACG_REQUEST";

enum class Shim { no, yes, automatic };

// Each of Slurm's processes loads the plugin anew, and a slurmstepd serves one step.
struct State {
  std::string rdmactl;
  std::string shim;
  std::string runtime_dir = "/run/rdmacg";
  Shim shim_setting = Shim::automatic;
  bool loads_shim = false;
  bool binds_for_apptainer = true;
  std::string requests;  // each --rdma, with semicolons between them
  RefusalWatch* watch = nullptr;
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
    } else if (setting.starts_with("shim=") && (is_flag || value == "auto")) {
      state.shim_setting = !is_flag ? Shim::automatic : value == "yes" ? Shim::yes : Shim::no;
    } else if (setting.starts_with("apptainer=") && is_flag) {
      state.binds_for_apptainer = value == "yes";
    } else if (spank_context() == S_CTX_SLURMD) {
      slurm_error("rdmacg: plugstack.conf: \"%s\" is none of shim=auto|yes|no, apptainer=yes|no and runtime_dir=DIR",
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

std::string own_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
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

// It ends the command, as Slurm's own --mpi=list does.
[[noreturn]] void show_help() {
  for (const std::string& line : rdmactl({"help"}).lines) std::puts(line.c_str());
  std::exit(0);
}

// sbatch waits for its script before it reads our option. A later word may be one of the job's own.
bool first_word_asks_for_help() {
  std::ifstream words("/proc/self/cmdline");
  std::string word;
  return std::getline(words, word, '\0') && std::getline(words, word, '\0') && word == "--rdma=help";
}

// A mistyped request is refused at submission, where rdmactl is there to tell. On the node it is only ignored.
int take_request(int /*value*/, const char* text, int is_remote) {
  constexpr int kWrongUsage = 2;
  bool is_valid = true;
  harmlessly([&] {
    const std::string request = text == nullptr ? "" : text;
    if (is_remote == 0 && request == "help") show_help();
    const bool is_first = is_remote != 0 || state.requests.empty();
    state.requests = is_first ? request : state.requests + ";" + request;
    if (is_remote != 0) return;
    if (spank_context() == S_CTX_ALLOCATOR) {
      setenv(kJobsRequests, state.requests.c_str(), 1);
    } else if (!is_first) {
      setenv(kStepsRequests, state.requests.c_str(), 1);
    }
    const Answer answer = rdmactl({"check", request});
    is_valid = answer.status != kWrongUsage || answer.lines.empty();
    if (!is_valid) slurm_error("--rdma: %s", answer.lines.front().c_str());
  });
  return is_valid ? ESPANK_SUCCESS : -1;
}

spank_option option{
    const_cast<char*>("rdma"),
    const_cast<char*>("KEY=VALUE,..."),
    const_cast<char*>("RDMA objects that the job needs on each device, such as qp=8192,mr_mem=128G; or help"),
    1,
    0,
    take_request};

// Empty where the prolog's environment is right. A job that has GPUs has some on each of its nodes.
std::string corrected_gres(const std::string& job) {
  if (own_variable("SLURM_JOB_GPUS").empty()) return "";
  const std::string job_nodes = own_variable("SLURM_JOB_NUM_NODES");
  if (job_nodes.empty() || job_nodes == std::to_string(NodeSet(own_variable("SLURM_NODELIST")).size())) return "";
  return ask_for_gres(job, own_variable("SLURMD_NODENAME"), own_variable("SLURM_CONF"));
}

void label_job(spank_t spank) {
  char* last_request = nullptr;
  spank_option_getopt(spank, &option, &last_request);
  const std::string job = std::to_string(item(spank, S_JOB_ID));
  std::vector<std::string> words{
      "prolog", job, own_variable("SLURM_JOB_SLUID"),
      own_variable(std::string("SPANK_") + kPrologsRequests) + ";" + (last_request == nullptr ? "" : last_request)};
  for (const char* name : {"SLURM_JOB_USER", "SLURM_JOB_ACCOUNT", "SLURM_JOB_PARTITION", "SLURM_JOB_QOS",
                           "SLURM_JOB_GPUS", "SLURM_HET_JOB_ID", "SLURM_CLUSTER_NAME", "CUDA_VISIBLE_DEVICES"}) {
    words.push_back(own_variable(name));
  }
  words.push_back(corrected_gres(job));
  rdmactl(std::move(words));
}

// The step for adopted logins has none.
bool has_output(spank_t spank) { return item(spank, S_JOB_STEPID) <= kBatchStep; }

// As in the name of its cgroup.
std::string step_name(spank_t spank) {
  const std::uint32_t step = item(spank, S_JOB_STEPID);
  return step == kBatchStep ? "batch" : step == kInteractiveStep ? "interactive" : std::to_string(step);
}

// For the stages that look at the step's events.
std::vector<std::string> step_words(spank_t spank, const char* stage) {
  return {stage, std::to_string(item(spank, S_JOB_ID)), step_name(spank), std::to_string(item<uid_t>(spank, S_JOB_UID)),
          std::to_string(state.started)};
}

std::string with_host(const std::string& line) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return std::string("rdmacg on ") + host.data() + ": " + line;
}

// Here, and not in a task's hook: under SlurmdParameters=contain_spank those run in a process that ends at once.
void watch_for_refusals(spank_t spank) {
  const auto explain = [question = step_words(spank, "refusal")](const std::string& cause) {
    std::vector<std::string> words = question;
    words.push_back(cause);
    std::string text;
    for (const std::string& line : rdmactl(std::move(words)).lines) text += with_host(line) + "\n";
    return text;
  };
  const std::string name = std::to_string(item(spank, S_JOB_ID)) + "." + step_name(spank);
  state.watch = new RefusalWatch(state.runtime_dir + "/steps/" + name, explain);
  state.watch->start();
}

// The daemon's flag stays for as long as the kernel meter enforces, also while the daemon is away. A node with no
// adapter has no kernel meter, and nothing to limit.
bool needs_shim() {
  return access((state.runtime_dir + "/kernel-meter").c_str(), F_OK) != 0 && access("/dev/infiniband", F_OK) == 0;
}

// A task may be in a container by the time that its hook runs, so this looks at the node before.
void prepare_step(spank_t spank) {
  state.loads_shim = state.shim_setting == Shim::automatic ? needs_shim() : state.shim_setting == Shim::yes;
  if (has_output(spank)) watch_for_refusals(spank);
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
  std::vector<std::string> words{"start", std::to_string(item(spank, S_JOB_ID)), "", "", array};
  // The labels of the step for adopted logins are the prolog's.
  if (has_output(spank)) {
    words[2] = job_variable(spank, kStepsRequests) + ";" + state.requests;
    words[3] = " " + job_variable(spank, "SLURM_JOB_NAME");
    for (const char* name : {kJobsRequests, "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES", "SLURM_SHARDS_ON_NODE"})
      words.push_back(job_variable(spank, name));
  }
  const char* cores = item<char*>(spank, S_JOB_ALLOC_CORES);
  words.resize(9);
  words.emplace_back(cores == nullptr ? "" : cores);
  const Answer answer = rdmactl(std::move(words));
  if (item(spank, S_JOB_NODEID) != 0) return;
  for (const std::string& line : answer.lines) slurm_spank_log("rdmacg: %s", line.c_str());
}

void end_task(spank_t spank) {
  state.has_failed |= item<int>(spank, S_TASK_EXIT_STATUS) != 0;
  if (++state.ended_tasks != item(spank, S_JOB_LOCAL_TASK_COUNT)) return;
  std::vector<std::string> words = step_words(spank, "end");
  words.emplace_back(state.has_failed ? "1" : "0");
  if (state.watch != nullptr) std::ranges::copy(state.watch->finish(), std::back_inserter(words));
  for (const std::string& line : rdmactl(std::move(words)).lines) slurm_spank_log("%s", with_host(line).c_str());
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
  if (state.shim_setting == Shim::no || (state.shim + state.runtime_dir).find_first_of(" :,") != std::string::npos)
    return;
  const std::string others = others_in(job_variable(spank, "LD_PRELOAD"), ": ");
  // A second copy would charge everything twice.
  if (others.find(kShimName) != std::string::npos) return;
  // Slurm enters its own containers after this hook, and they would have a loader error for each program.
  const bool is_hidden = state.shim_setting == Shim::automatic && !job_variable(spank, "SLURM_CONTAINER").empty();
  if (is_hidden || access(state.shim.c_str(), R_OK) != 0 ||
      access((state.runtime_dir + "/shim.sock").c_str(), F_OK) != 0) {
    take_out_of(spank, "LD_PRELOAD", ": ");
    // Apptainer fails if it cannot bind them.
    for (const char* name : {"APPTAINER_BIND", "SINGULARITY_BIND"}) take_out_of(spank, name, ",");
  } else if (state.loads_shim) {
    // Last, because a sanitizer's library insists on being first.
    spank_setenv(spank, "LD_PRELOAD", (others + state.shim).c_str(), 1);
    if (state.runtime_dir != "/run/rdmacg") spank_setenv(spank, "RDMACG_RUNTIME_DIR", state.runtime_dir.c_str(), 1);
    if (state.binds_for_apptainer) bind_for_apptainer(spank);
  }
}

}  // namespace
}  // namespace rdmacg::slurm

using namespace rdmacg::slurm;

int slurm_spank_init(spank_t spank, int ac, char** argv) {
  return harmlessly([&] {
    if (spank_context() == S_CTX_ALLOCATOR) unsetenv(kJobsRequests);
    if (spank_context() == S_CTX_ALLOCATOR || spank_context() == S_CTX_LOCAL) unsetenv(kStepsRequests);
    spank_option_register(spank, &option);
    state.started = std::time(nullptr);
    read_settings(ac, argv);
    if (spank_context() == S_CTX_ALLOCATOR && first_word_asks_for_help()) show_help();
    if (spank_context() == S_CTX_REMOTE) prepare_step(spank);
  });
}

int slurm_spank_init_post_opt(spank_t spank, int /*ac*/, char** /*argv*/) {
  if (spank_context() != S_CTX_REMOTE && !state.requests.empty())
    spank_job_control_setenv(spank, kPrologsRequests, state.requests.c_str(), 1);
  return ESPANK_SUCCESS;
}

// For a step whose tasks never started.
int slurm_spank_exit(spank_t /*spank*/, int /*ac*/, char** /*argv*/) {
  return harmlessly([] {
    if (state.watch != nullptr) state.watch->finish();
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
