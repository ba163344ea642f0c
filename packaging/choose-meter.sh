# shellcheck shell=sh
# Only for a first install. In policy.json it would reach every upgraded node that had not edited that file.
if ! grep -qsi '"meter"' /etc/rdmacg/policy.json /etc/rdmacg/policy.d/*.json; then
  mkdir -p /etc/rdmacg/policy.d
  echo '{ "meter": "auto" }' >/etc/rdmacg/policy.d/00-meter.json
fi
