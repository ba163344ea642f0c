# shellcheck shell=sh
# Left behind, these would have a job that still loads the shim wait for the daemon, or be refused.
rm -f /run/rdmacg/deny-on-loss* /run/rdmacg/deny-runs-on-loss* /run/rdmacg/shim.sock /run/rdmacg/control.sock
# It would go on enforcing the last policy.
rdmacgd --unload-meter || :
rmdir /sys/fs/bpf/rdmacg 2>/dev/null || :
