// The kernel meter's cost, against no meter and against programs that do nothing on the same hooks.
#include <bpf/libbpf.h>

#include <algorithm>
#include <span>

#include "loader/hooks.h"
#include "loader/pins.h"
#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

std::string kernel_policy(const std::string& pattern) {
  return fmt::format(R"({{"meter": "kernel", "rules": [{{"cgroup": "{}", "limits": {}}}]}})", pattern, kRoomyLimits);
}

void start_with_kernel_meter(test::Daemon& daemon, const std::string& program = test::product_path("sbin/rdmacgd")) {
  daemon.start(program);
  if (test::call(daemon.runtime_dir(), "Describe").at("parameters").at("meter") != "kernel")
    throw std::runtime_error(daemon.log());
}

// The kernel takes its time to detach them.
void clear_kernel() {
  if (const Result<> done = loader::unload(); !done) throw std::runtime_error(done.error());
  test::eventually([] {
    return test::shell("bpftool prog show | grep -E ': (kprobe|lsm|tracing) +name (on|at|gate|lsm)_'").status != 0;
  });
}

class EmptyPrograms {
 public:
  EmptyPrograms() {
    libbpf_set_print(nullptr);
    if (!object_ || bpf_object__load(object_.get()) != 0) throw std::runtime_error("cannot load the empty programs");
    for (const loader::Hook& hook : loader::kHooks)
      probe(hook.functions, hook.program == &loader::ProgramList::on_return);
    probe({loader::kPinFunctions.begin(), loader::kPinFunctions.end()}, false);
    probe({"ib_modify_qp_is_ok"}, false);
    for (const char* gate : {"gate_ioctl", "gate_write"}) {
      if (!links_.emplace_back(bpf_program__attach(program(gate)), bpf_link__destroy)) throw std::runtime_error(gate);
    }
  }

 private:
  [[nodiscard]] bpf_program* program(const char* name) const {
    return bpf_object__find_program_by_name(object_.get(), name);
  }

  void probe(const std::vector<const char*>& functions, bool at_return) {
    for (const char* function : functions) {
      bpf_link* link = bpf_program__attach_kprobe(program(at_return ? "at_return" : "at_entry"), at_return, function);
      if (links_.emplace_back(link, bpf_link__destroy)) return;
    }
    throw std::runtime_error(fmt::format("cannot probe {}", functions.front()));
  }

  std::unique_ptr<bpf_object, void (*)(bpf_object*)> object_{bpf_object__open(EMPTY_PROGRAMS), bpf_object__close};
  std::vector<std::unique_ptr<bpf_link, int (*)(bpf_link*)>> links_;
};

struct Work {
  const char* name;
  const char* setup;
  const char* command;
  double at_most;
};

constexpr std::array kWorks{Work{"QP create and destroy", "hold qp 1", "pairs - 10", 1.25},
                            Work{"MR create and destroy", "hold mr 1", "pairs - 40", 1.2},
                            Work{"AH create and destroy", "hold ah 1", "pairs - 40", 1.25},
                            Work{"A 4 KiB `read`", "reads - 1", "reads - 500", 1.05},
                            Work{"A `stat`", "stats - 1", "stats - 50", 0},
                            Work{"A QP's create, connection and destroy", "hold pd 1", "connections - 25", 0},
                            Work{"Posting and polling", "hold pd 1", "transfers - 5", 0}};
using Times = std::array<double, kWorks.size()>;

// Loading keeps the sides seconds apart, and the machine's speed can halve in that time. So each batch is measured
// against a yardstick that follows it at once. Each process has its own luck with addresses, so there are several.
Times time_works(const std::string& cgroup, const test::Environment& env) {
  constexpr int kProcesses = 3;
  constexpr int kBatches = 40;
  const std::string yardstick = "unmetered yardstick - 100";
  static const double kUsualYardstick = Job(env)("unmetered yardstick - 10000");
  Times times{};
  for (std::size_t index = 0; index < kWorks.size(); ++index) {
    const Work& work = kWorks.at(index);
    std::vector<double> ratios;
    for (int process = 0; process < kProcesses; ++process) {
      Job job(env, cgroup);
      job("unmetered open rxe0 1");
      job(std::string("unmetered ") + work.setup);
      for (int batch = 0; batch < kBatches; ++batch) {
        const double time = job(std::string("unmetered ") + work.command);
        ratios.push_back(time / job(yardstick));
      }
    }
    times.at(index) = quantile(ratios, 0.5) * kUsualYardstick;
  }
  return times;
}

}  // namespace

void measure_kernel_meter() {
  constexpr int kRounds = 7;
  Cgroups cgroups("kernel");
  cgroups.make("/job");
  cgroups.make("/job/step");
  const std::string task = cgroups.make("/job/step/task");
  test::Daemon daemon(kernel_policy(cgroups.path() + "/job"));
  const char* other = std::getenv("RDMACG_BENCH_OTHER");
  test::Daemon others_daemon(kernel_policy(cgroups.path() + "/job"));
  std::map<std::string_view, std::vector<Times>> sides;
  for (int round = 0; round < kRounds; ++round) {
    clear_kernel();
    sides["no meter"].push_back(time_works(task, daemon.shim_env()));
    {
      const EmptyPrograms empty;
      sides["empty programs"].push_back(time_works(task, daemon.shim_env()));
    }
    clear_kernel();
    start_with_kernel_meter(daemon);
    sides["meter"].push_back(time_works(task, daemon.shim_env()));
    daemon.stop();
    if (other == nullptr) continue;
    clear_kernel();
    start_with_kernel_meter(others_daemon, other);
    sides["the other build"].push_back(time_works(task, daemon.shim_env()));
    others_daemon.stop();
  }
  clear_kernel();
  for (std::size_t work = 0; work < kWorks.size(); ++work) {
    for (const std::string_view against : {"no meter", "empty programs", "the other build"}) {
      if (!sides.contains(against)) continue;
      const auto replay = [&](std::string_view side) {
        return [&times = sides.at(side), work, next = std::make_shared<std::size_t>()] {
          return times.at((*next)++ % kRounds).at(work);
        };
      };
      compare({kWorks.at(work).name, against, kRounds, against == "empty programs" ? kWorks.at(work).at_most : 0},
              replay("meter"), replay(against));
    }
  }
}

// A reload changes sides at once, so the two can take turns closely.
void measure_guarantee() {
  Cgroups cgroups("guarantee");
  for (const char* path : {"/slurmstepd.scope", "/slurmstepd.scope/job_1", "/slurmstepd.scope/job_1/step_0"})
    cgroups.make(path);
  const std::string task = cgroups.make("/slurmstepd.scope/job_1/step_0/task_0");
  test::Daemon daemon(kernel_policy("@slurm-job"));
  start_with_kernel_meter(daemon);
  for (const auto& [place, cpus] : {std::pair{"within its part", "cpus=1"}, {"from the pool", "cpus=0"}}) {
    succeeded(daemon.ctl({"label", "--job", "1", cpus}));
    for (const Work& work : std::span(kWorks).first(3)) {
      Job job(daemon.shim_env(), task);
      job("unmetered open rxe0 1");
      job(std::string("unmetered ") + work.setup);
      const auto under = [&](const std::string& policy) {
        return [&, policy] {
          daemon.write_policy(policy);
          test::call(daemon.runtime_dir(), "Reload").at("parameters").at("rules");
          double best = std::numeric_limits<double>::max();
          for (int batch = 0; batch < 60; ++batch) best = std::min(best, job(std::string("unmetered ") + work.command));
          return best;
        };
      };
      compare({fmt::format("{}, {}", work.name, place), "a plain limit", 21, 1.05},
              under(R"({"meter": "kernel", "devices": [{"guarantee": "50%"}]})"), under(kernel_policy("@slurm-job")));
    }
  }
}

// The kernel charges the meter's maps and programs, and all that they grow by, to the cgroup that loaded them.
void measure_kernel_memory() {
  constexpr int kCgroups = 1000;
  constexpr int kEach = 250;
  constexpr double kMostMiB = 64;
  clear_kernel();
  Cgroups cgroups("memory");
  succeeded(test::shell(fmt::format(
      "cd {}; echo +memory >../cgroup.subtree_control; echo +memory >cgroup.subtree_control", cgroups.folder())));
  const std::string payer = cgroups.make("/loader");
  succeeded(test::run({.argv = {test::product_path("sbin/rdmacgd"), "--load-meter"}, .cgroup_dir = payer}));
  test::Daemon daemon(kernel_policy(cgroups.path() + "/*"));
  start_with_kernel_meter(daemon);
  Job job(daemon.shim_env());
  for (int number = 0; number < kCgroups; ++number) {
    job(fmt::format("unmetered fill {} {}", cgroups.make(fmt::format("/job{}", number)), kEach));
  }
  const Json held = daemon.usage("/", "rxe0", "hca_object").at("current");
  const double mib =
      std::stod(succeeded(test::shell("awk '$1 == \"kernel\" {print $2}' " + payer + "/memory.stat")).out) / (1 << 20);
  print_row("The meter's kernel memory", "", fmt::format("{} objects in {} cgroups", held.dump(), kCgroups),
            fmt::format("{:.1f} MiB", mib), "at most 64 MiB", mib <= kMostMiB && held == 2 * kEach * kCgroups);
  clear_kernel();
}

}  // namespace rdmacg::bench
