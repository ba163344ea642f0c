# shellcheck shell=bash
# What the tests on a real cluster share. They run in the checkout's root.
# shellcheck source=tests/packaging/checks.sh
. tests/packaging/checks.sh
eval "$(scripts/cluster env)"

# eventually WHAT COMMAND...
eventually() {
  local deadline=$((SECONDS + ${PATIENCE:-400})) said
  until said=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || fail "gave up waiting until $1: $said"
    sleep 1
  done
}

# prints PATTERN COMMAND...
prints() {
  local said
  said=$("${@:2}" 2>&1) || true
  grep -qE -- "$1" <<<"$said" || { echo "no '$1' in: $said" && false; }
}

node() { scripts/vm run "$@"; }

# From the node and not through the API server, which some tests stop.
ctl() { node /opt/rdmacg/bin/rdmactl "$@"; }

prepare_node() {
  node cp -rf build/stage/opt/rdmacg /opt/
  scripts/cluster import build/rdmacg-image.tar >/dev/null
}

# pod_of NAMESPACE NAME [CHANGE]: a pod that makes QPs on rxe0 as soon as it starts, until it is refused, and then stays.
# CHANGE is a jq filter.
pod_of() {
  jq -n --arg namespace "$1" --arg name "$2" '
    def filler(next): {name: "main", image: "localhost/puppet:1", securityContext: {privileged: true},
      command: ["sh", "-c", "{ printf \"open rxe0\\nprepare\\nmake qp 999\\n\"; \(next); } | puppet"]};
    {apiVersion: "v1", kind: "Pod", metadata: {$namespace, $name},
     spec: {terminationGracePeriodSeconds: 0, automountServiceAccountToken: false, containers: [filler("sleep 99999")]}} | '"${3:-.}"
}
start_pod() { pod_of "$@" | kubectl create -f - >/dev/null; }
start_static_pod() { node bash -c "echo \"\$1\" >/etc/kubernetes/manifests/$1-$2.json" - "$(pod_of "$@")"; }
end_static_pods() { node find /etc/kubernetes/manifests -type f -delete; }

# made_by NAMESPACE NAME [CONTAINER] [RUN]: its count of QPs and its errno, once it has them.
made_by() {
  local file="/var/log/pods/$1_$2_*/${3:-main}/${4:-0}.log"
  eventually "$1/$2 has made its QPs" node bash -c "[ \$(cat $file | wc -l) -ge 3 ]"
  node bash -c "sed -n '3s/.* F //p' $file"
}

# stops_at COUNT NAMESPACE NAME [CONTAINER] [RUN]
stops_at() {
  local no_memory=12
  expect_match "$2/$3: $(made_by "${@:2}")" ": $1 $no_memory\$"
}

own_pod() { kubectl -n rdmacg get pod -l app.kubernetes.io/name=rdmacg -o 'jsonpath={.items[0].metadata.name}'; }
metrics() { node bash -c 'exec 3<>/dev/tcp/10.96.0.15/9743; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'; }
