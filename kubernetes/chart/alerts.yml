groups:
  - name: rdmacg
    rules:
      - alert: RdmacgDaemonDown
        expr: rdmacg_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "rdmacgd does not answer on {{ $labels.instance }}; run rdmactl doctor"

      # node_exporter goes on serving the last file, rdmacg_up 1 included.
      - alert: RdmacgMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?rdmacg\\.prom"} > 600
        labels: {severity: warning}
        annotations:
          summary: "RDMA metrics of {{ $labels.instance }} are out of date; see systemctl status rdmacg-metrics"

      - alert: RdmacgDisabled
        expr: rdmacg_disabled == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No RDMA limit is enforced on {{ $labels.instance }}; run rdmactl enable"

      # Jobs that fill a table within their parts and the pool harm nobody. A kernel client that grows takes from both.
      - alert: RdmacgDeviceNearlyFull
        expr: |
          rdmacg_device_usage / (rdmacg_device_capacity > 0) > 0.85
            unless (rdmacg_pool_usage <= rdmacg_pool_size and rdmacg_device_kernel_usage < rdmacg_device_capacity / 10)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.resource }} table of {{ $labels.device }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full; run rdmactl top"

      - alert: RdmacgNearCeiling
        expr: rdmacg_device_usage / (rdmacg_device_ceiling > 0) > 0.85
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} nears the use of {{ $labels.resource }} at which it has refused; run rdmactl devices"

      # A limit of 0 forbids, and is always reached.
      - alert: RdmacgNearLimit
        expr: rdmacg_usage / (rdmacg_limit > 0) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} on {{ $labels.instance }} holds {{ $value | humanizePercentage }} of its {{ $labels.resource }} limit"

      # Counts include descendants, so only jobs and the node's total are watched. increase() would
      # miss a job that was refused before it was first scraped.
      - alert: RdmacgRefusals
        expr: |
          (rdmacg_refusals_total{scope="job"} > 0 or rdmacg_refusals_total{cgroup="/"} > 0)
            unless rdmacg_refusals_total <= rdmacg_refusals_total offset 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} on {{ $labels.instance }} was refused {{ $labels.resource }}; run rdmactl why"

      # UCX retries a refused create for ever, hundreds of times a second, and the job burns its time.
      - alert: RdmacgJobStuckAtLimit
        expr: |
          (rate(rdmacg_refusals_total{scope="job"}[3m]) > 1)
            * on (instance, cgroup) group_left (user) rdmacg_job_info
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} on {{ $labels.instance }} is stuck at its {{ $labels.resource }} limit; run rdmactl why --job {{ $labels.job_id }}"

      # A leak: more in each of three hours, and by enough to matter. Slices and Slurm's scope grow
      # with the node's load, and hca_object repeats the other kinds.
      - alert: RdmacgSteadyGrowth
        expr: |
          rdmacg_usage{cgroup!~"/|.*\\.slice|.*slurmstepd\\.scope", resource!="hca_object"} > rdmacg_usage offset 1h
            and rdmacg_usage offset 1h > rdmacg_usage offset 2h
            and rdmacg_usage offset 2h > rdmacg_usage offset 3h
            and (
              rdmacg_usage{resource!="mr_mem"} - rdmacg_usage offset 3h > 1000
              or rdmacg_usage{resource="mr_mem"} - rdmacg_usage offset 3h > 2^32
            )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} of {{ $labels.cgroup }} on {{ $labels.instance }} has grown for three hours; run rdmactl ps"

      - alert: RdmacgUnmeteredHolders
        expr: rdmacg_unmetered_processes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} processes use {{ $labels.device }} on {{ $labels.instance }} without the shim; run rdmactl audit"

      - alert: RdmacgKernelMeterDown
        expr: rdmacg_kernel_meter == 0 and on (instance) rdmacg_device_usage
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The kernel meter is not running on {{ $labels.instance }}; run rdmactl doctor"

      - alert: RdmacgMeterFull
        expr: increase(rdmacg_meter_overflows_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A table of the kernel meter on {{ $labels.instance }} was full; run rdmactl doctor"

      - alert: RdmacgAuditMismatch
        expr: rdmacg_audit_mismatches > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Counts on {{ $labels.instance }} differ from the kernel's; run rdmactl audit"
