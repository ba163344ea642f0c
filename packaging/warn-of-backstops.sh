# shellcheck shell=sh
# For an upgrade from 0.1.0, whose backstops leave freed cgroups on a list in the kernel. Only a reboot clears it.
if grep -hsi '"backstop"' /etc/rdmacg/policy.json /etc/rdmacg/policy.d/*.json | grep -qvE '^[[:space:]]*(#|//)'; then
  cat >&2 <<'MESSAGE'
rdmacg: WARNING: your policy has a "backstop", and rdmacg 0.1.0 wrote it to rdma.max.
rdmacg: Linux before 7.2 can then crash when an RDMA device goes away. This upgrade cannot undo that.
rdmacg: Reboot this node before you restart or unload the RDMA driver, or remove a device or a VF.
MESSAGE
fi
