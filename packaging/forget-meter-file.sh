# shellcheck shell=sh
# Releases 0.2.0 and 0.3.0 wrote this file. An edited one is the administrator's. One that overrides "shim" stays too,
# or the upgrade would lift the limits of every job that has no shim.
if [ "$(cat /etc/rdmacg/policy.d/00-meter.json 2>/dev/null)" = '{ "meter": "auto" }' ] &&
  ! grep -svE '^[[:space:]]*(#|//)' /etc/rdmacg/policy.json | tr -d '[:space:]' | grep -qi '"meter":"shim"'; then
  rm -f /etc/rdmacg/policy.d/00-meter.json
fi
