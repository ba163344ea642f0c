image:
  # Where you have pushed the image of scripts/image.
  repository: localhost/rdmacg
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# As rdmacg-policy(5) describes it: either YAML here, or the text of a file, by --set-file policy=policy.json.
# Without one, everything is counted and nothing is limited.
policy: null

# The kubelet's podLogsDir. The names of its folders give each pod its namespace.
podLogsDir: /var/log/pods
historyDays: 90

metrics:
  # On the node's own address.
  port: 9743
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  interval: 60s
  # For its selectors.
  labels: {}

nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
maxUnavailable: 10%

resources:
  daemon:
    # No limit: the meter's tables are charged here, and a daemon that is killed records nothing.
    requests: {cpu: 10m, memory: 160Mi}
  agent:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 256Mi}
