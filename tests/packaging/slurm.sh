# shellcheck shell=bash
# The packaged Slurm scripts under a real Slurm, with the task prolog of docs/slurm.md. Part of ./guest.

slurm_units=(pkgtest-slurmd.service pkgtest-slurmctld.service pkgtest_slurmstepd.scope)

node_state() { sinfo --noheader --Node --format='%t %E'; }
node_is() { [ "$(node_state 2>/dev/null)" = "$1" ]; }
has_logged() { [ -n "$(journalctl --quiet --identifier=rdmacg --since="$1" --grep="$2")" ]; }

start_slurm() {
  local folder=$1 glue=/usr/share/rdmacg/slurm
  mkdir -p "$folder"/{state,spool}
  export SLURM_CONF=$folder/slurm.conf
  printf '%s\n' CgroupPlugin=cgroup/v2 ConstrainCores=yes >"$folder/cgroup.conf"
  cat >"$SLURM_CONF" <<CONF
ClusterName=pkgtest
SlurmctldHost=node0
SlurmctldPort=18817
SlurmdPort=18818
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MessageTimeout=60
MpiDefault=none
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmdParameters=config_overrides
PropagateResourceLimits=NONE
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
TaskProlog=$glue/task-prolog
TaskEpilog=$glue/task-epilog
Epilog=$glue/epilog
NodeName=pkgtest NodeHostname=node0 CPUs=2
PartitionName=all Nodes=pkgtest Default=YES
CONF
  systemd-run --quiet --collect --setenv=SLURM_CONF --unit=pkgtest-slurmctld slurmctld -D
  systemd-run --quiet --collect --setenv=SLURM_CONF --unit=pkgtest-slurmd --property=Delegate=yes slurmd -D -N pkgtest
  wait_until node_is 'idle none'
}

stop_slurm() { systemctl stop "${slurm_units[@]}" 2>/dev/null || true; }

check_slurm() {
  local folder=$1 began job output check=(env SLURMD_NODENAME=pkgtest /usr/share/rdmacg/slurm/health-check --drain)
  began=$(date '+%F %T')
  start_slurm "$folder"
  install -d -o nobody "$folder/user"
  cat >"$folder/both-ends" <<'SCRIPT'
pingpong='ibv_rc_pingpong -d rxe0 -g 1 -n 10 -p 18778'
$pingpong &
until ss -Hltn sport = :18778 | grep -q .; do sleep 0.2; done
$pingpong 127.0.0.1 && wait $!
SCRIPT

  claim "a job's peaks reach its output file, once, and the node's log"
  job=$(cd "$folder/user" && setpriv --reuid=nobody --regid=nogroup --init-groups \
    sbatch --parsable --wrap 'srun sh ../both-ends')
  wait_until has_logged "$began" "^job $job: .*rxe0: .*qp 2"
  output=$(<"$folder/user/slurm-$job.out")
  expect_equal "$(grep -c "^RDMA peaks of job $job on pkgtest:" <<<"$output")" 1
  expect_match "$output" 'rxe0: .*qp 2'

  claim "the health check drains and undrains its node, but not one that somebody else drained"
  wait_until node_is 'idle none'
  echo '{"rulez": []}' >/etc/rdmacg/policy.d/bad.json
  if output=$("${check[@]}"); then fail "a bad policy passed"; fi
  expect_match "$output" '^rdmacg: /etc/rdmacg/policy.d/bad.json:1:2: unknown key "rulez"'
  expect_equal "$(node_state)" 'idle none'
  rm /etc/rdmacg/policy.d/bad.json
  systemctl stop rdmacgd.socket rdmacgd
  if "${check[@]}"; then fail "a node without the daemon passed"; fi
  expect_match "$(node_state)" '^drain rdmacg: rdmacgd is not running'
  systemctl start rdmacgd
  "${check[@]}"
  wait_until node_is 'idle none'
  scontrol update NodeName=pkgtest State=DRAIN Reason=repair
  "${check[@]}"
  expect_equal "$(node_state)" 'drain repair'
  stop_slurm
}
