// Fixtures for the product as a site runs it: the installed units under systemd, and Slurm.
#pragma once

#include <regex>

#include "base/files.h"
#include "tests/system/guest.h"

namespace rdmacg::test {

// A line for the shell.
std::string rdmactl(const std::string& arguments);
Json installed_json(const std::string& arguments);
// Of a page in docs.
std::vector<std::string> code_blocks(const std::string& page, const std::string& language);

// The daemon is systemd's here, and not the fixture's.
class Installed : public Guest {
 protected:
  ~Installed() override {
    if (HasFailure()) std::cout << shell("journalctl -n 40 --no-pager -u 'rdmacg*' -u 'test-*'").out;
    shell(
        "systemctl stop 'test-*' rdmacgd.socket rdmacgd rdmacg-meter.socket; systemctl reset-failed; rm -rf "
        "/run/systemd/system/rdmacg* "
        "/run/rdmacg /etc/rdmacg /var/lib/rdmacg");
  }

  // The kernel meter is the default, so only the shim's is asked for. systemd finds new units without a reload.
  void install(const std::string& rules, const std::string& settings = "") const {
    write_file("/etc/rdmacg/policy.json",
               fmt::format(R"({{"version": 1, {}{} "rules": [{}]}})", has_kernel_meter() ? "" : R"("meter": "shim",)",
                           settings, rules));
    must_run(
        fmt::format("cp {}/* /run/systemd/system/ && systemctl start rdmacgd", product_path("lib/systemd/system")));
  }

  static Puppet as_unit(const std::string& name, std::vector<std::string> argv) {
    argv.insert(argv.begin(), {"systemd-run", "--quiet", "--pipe", "--unit", name, "--uid", "nobody"});
    return prepared({.argv = std::move(argv)});
  }
};

// One node, with the lines of docs/slurm.md in its slurm.conf.
class Slurm : public Installed {
 protected:
  Slurm() { install(R"({"cgroup": "@slurm-job", "limits": {"qp": 4}})"); }
  ~Slurm() override {
    shell(
        "systemctl stop 'test-slurmd*' '*slurmstepd.scope'; rm -f /etc/slurm/plugstack.conf /etc/slurm/gres.conf "
        "/etc/ld.so.preload");
  }

  // The page's blocks for slurm.conf are the set-up, the optional scripts, and the task prolog.
  static std::string documented(std::size_t block, const char* language = "ini") {
    return std::regex_replace(code_blocks("slurm.md", language).at(block), std::regex("/usr/"), product_path(""));
  }

  // Each of Slurm's commands and steps reads it anew.
  static void use_plugins(const std::string& lines) {
    write_file("/etc/slurm/plugstack.conf", "required " + program("libspank-container.so") + "\n" + lines);
  }

  // Only slurmd and its jobs see `preloaded` as /etc/ld.so.preload.
  void start_slurm(const std::string& settings, const std::string& preloaded, const std::string& plugins = "",
                   bool constrains_cores = true) const {
    write_file(folder_.path() + "/preload", preloaded);
    write_file("/etc/slurm/cgroup.conf",
               fmt::format("CgroupPlugin=cgroup/v2\nConstrainCores={}\n", constrains_cores ? "yes" : "no"));
    use_plugins(plugins);
    write_file("/etc/slurm/gres.conf", R"(NodeName=node0 Name=gpu Type=a File=/dev/tty[1-2]
NodeName=node0 Name=gpu Type=b File=/dev/tty[3-4]
NodeName=node0 Name=shard Count=8
NodeName=node1 Name=gpu Type=a File=/dev/tty5
)");
    write_file("/etc/slurm/slurm.conf", fmt::format(R"(ClusterName=test
SlurmctldHost=node0
SlurmUser=root
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmdPidFile={0}/%n.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MessageTimeout=60
SlurmdParameters=config_overrides
{1}
GresTypes=gpu,shard
NodeName=node0 CPUs=2 Gres=gpu:a:2,gpu:b:2,shard:8
PartitionName=all Nodes=node0 Default=YES
)",
                                                    folder_.path(), settings));
    must_run(fmt::format(R"(set -e; cd {}; chmod 777 .; mkdir -p state /run/munge /var/log/munge /var/lib/munge
head -c 128 /dev/urandom >key; chmod 600 key
systemd-run -q --unit test-munge munged -F --force --key-file $PWD/key
until munge -n >/dev/null 2>&1; do sleep 0.3; done
systemd-run -q --unit test-slurmctld slurmctld -D
systemd-run -q --unit test-slurmd -p Delegate=yes -p LimitMEMLOCK=infinity \
  -p BindReadOnlyPaths=$PWD/preload:/etc/ld.so.preload slurmd -D)",
                         folder_.path()));
    if (!eventually([] { return shell("sinfo -h -p all -o %t").out == "idle\n"; }))
      throw std::runtime_error("no idle node");
  }

  static Spawn srun(std::vector<std::string> argv, Environment env = {}) {
    argv.insert(argv.begin(), {"srun", "--unbuffered", "--input=0", "-n1"});
    return {.argv = std::move(argv), .env = std::move(env), .uid = 65534};
  }

  TempDir folder_;
};

}  // namespace rdmacg::test
