# promtool test rules alerts.test.yml
rule_files: [../../kubernetes/chart/alerts.yml]
tests:
  - name: a daemon that stays down alerts, and a restart does not
    interval: 1m
    input_series:
      - {series: 'rdmacg_up{instance="down"}', values: 1 0x10}
      - {series: 'rdmacg_up{instance="restarted"}', values: 1x5 0 0 1x3}
    alert_rule_test:
      - alertname: RdmacgDaemonDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: down}
            exp_annotations: {summary: rdmacgd does not answer on down; run rdmactl doctor}

  - name: a node that was left disabled alerts
    interval: 1m
    input_series:
      - {series: 'rdmacg_disabled{instance="forgotten"}', values: 1x70}
      - {series: 'rdmacg_disabled{instance="mended"}', values: 1x30 0x39}
    alert_rule_test:
      - alertname: RdmacgDisabled
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: forgotten}
            exp_annotations: {summary: No RDMA limit is enforced on forgotten; run rdmactl enable}

  - name: only our own file counts as stale
    interval: 1m
    input_series:
      - {series: 'node_textfile_mtime_seconds{instance="stale", file="/text/rdmacg.prom"}', values: 0x15}
      - {series: 'node_textfile_mtime_seconds{instance="fresh", file="/text/rdmacg.prom"}', values: 0+60x15}
      - {series: 'node_textfile_mtime_seconds{instance="fresh", file="/text/apt.prom"}', values: 0x15}
    alert_rule_test:
      - alertname: RdmacgMetricsStale
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stale, file: /text/rdmacg.prom}
            exp_annotations: {summary: RDMA metrics of stale are out of date; see systemctl status rdmacg-metrics}

  - name: a table is full against its own capacity
    interval: 1m
    input_series:
      - {series: 'rdmacg_device_usage{instance="n1", device="rxe0", resource="ah"}', values: 900x5}
      - {series: 'rdmacg_device_capacity{instance="n1", device="rxe0", resource="ah"}', values: 1000x5}
      - {series: 'rdmacg_device_usage{instance="n1", device="rxe0", resource="qp"}', values: 900x5}
      - {series: 'rdmacg_device_capacity{instance="n1", device="rxe0", resource="qp"}', values: 2000x5}
      - {series: 'rdmacg_device_usage{instance="n1", device="mlx5_0", resource="ah"}', values: 900x5}
      - {series: 'rdmacg_device_ceiling{instance="n1", device="rxe0", resource="qp"}', values: 1000x5}
    alert_rule_test:
      - alertname: RdmacgNearCeiling
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, device: rxe0, resource: qp}
            exp_annotations: {summary: rxe0 on n1 nears the use of qp at which it has refused; run rdmactl devices}
      - alertname: RdmacgDeviceNearlyFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, device: rxe0, resource: ah}
            exp_annotations: {summary: The ah table of rxe0 on n1 is 90% full; run rdmactl top}

  - name: jobs may fill a table within its guarantee, and the kernel may not
    interval: 1m
    input_series:
      - {series: 'rdmacg_device_usage{instance="n1", device="mlx5_0", resource="qp"}', values: 900x5}
      - {series: 'rdmacg_device_capacity{instance="n1", device="mlx5_0", resource="qp"}', values: 1000x5}
      - {series: 'rdmacg_device_kernel_usage{instance="n1", device="mlx5_0", resource="qp"}', values: 2x5}
      - {series: 'rdmacg_pool_usage{instance="n1", device="mlx5_0", resource="qp"}', values: 400x5}
      - {series: 'rdmacg_pool_size{instance="n1", device="mlx5_0", resource="qp"}', values: 400x5}
      - {series: 'rdmacg_device_usage{instance="n1", device="mlx5_0", resource="cq"}', values: 900x5}
      - {series: 'rdmacg_device_capacity{instance="n1", device="mlx5_0", resource="cq"}', values: 1000x5}
      - {series: 'rdmacg_device_kernel_usage{instance="n1", device="mlx5_0", resource="cq"}', values: 800x5}
      - {series: 'rdmacg_pool_usage{instance="n1", device="mlx5_0", resource="cq"}', values: 50x5}
      - {series: 'rdmacg_pool_size{instance="n1", device="mlx5_0", resource="cq"}', values: 50x5}
    alert_rule_test:
      - alertname: RdmacgDeviceNearlyFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, device: mlx5_0, resource: cq}
            exp_annotations: {summary: The cq table of mlx5_0 on n1 is 90% full; run rdmactl top}

  - name: near the limit, but not for a moment and not a limit of 0
    interval: 1m
    input_series:
      - {series: 'rdmacg_usage{instance="n1", cgroup="/near", resource="qp"}', values: 95x15}
      - {series: 'rdmacg_limit{instance="n1", cgroup="/near", resource="qp"}', values: 100x15}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/spike", resource="qp"}', values: 50x9 95x5}
      - {series: 'rdmacg_limit{instance="n1", cgroup="/spike", resource="qp"}', values: 100x15}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/forbidden", resource="qp"}', values: 3x15}
      - {series: 'rdmacg_limit{instance="n1", cgroup="/forbidden", resource="qp"}', values: 0x15}
    alert_rule_test:
      - alertname: RdmacgNearLimit
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cgroup: /near, resource: qp}
            exp_annotations: {summary: /near on n1 holds 95% of its qp limit}

  - name: a job refused before its first scrape alerts, its slice does not, and it clears
    interval: 1m
    input_series:
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/a.slice/job_7", scope="job", resource="qp"}', values: _x20 5x30}
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/a.slice/job_8", scope="job", resource="qp"}', values: _x20 0x30}
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/a.slice", scope="cgroup", resource="qp"}', values: 2x19 7x30}
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/", scope="cgroup", resource="qp"}', values: 2x19 7x30}
    alert_rule_test:
      - {alertname: RdmacgRefusals, eval_time: 18m, exp_alerts: []}
      - alertname: RdmacgRefusals
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cgroup: /a.slice/job_7, scope: job, resource: qp}
            exp_annotations: {summary: /a.slice/job_7 on n1 was refused qp; run rdmactl why}
          - exp_labels: {severity: warning, instance: n1, cgroup: /, scope: cgroup, resource: qp}
            exp_annotations: {summary: / on n1 was refused qp; run rdmactl why}
      - {alertname: RdmacgRefusals, eval_time: 40m, exp_alerts: []}

  - name: a leak alerts; warming up, a trickle and a busier node do not
    interval: 5m
    input_series:
      - {series: 'rdmacg_usage{instance="n1", cgroup="/leak", resource="mr"}', values: 0+100x50}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/leak", resource="hca_object"}', values: 0+100x50}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/leak", resource="mr_mem"}', values: 0+409600x50}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/pins", resource="mr_mem"}', values: 0+200000000x50}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/warm-up", resource="mr"}', values: 0+500x20 10000x30}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/trickle", resource="mr"}', values: 0+1x50}
      - {series: 'rdmacg_usage{instance="n1", cgroup="/system.slice", resource="mr"}', values: 0+100x50}
    alert_rule_test:
      - alertname: RdmacgSteadyGrowth
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cgroup: /leak, resource: mr}
            exp_annotations: {summary: mr of /leak on n1 has grown for three hours; run rdmactl ps}
          - exp_labels: {severity: warning, instance: n1, cgroup: /pins, resource: mr_mem}
            exp_annotations: {summary: mr_mem of /pins on n1 has grown for three hours; run rdmactl ps}

  - name: audit findings alert once they last
    interval: 1m
    input_series:
      - {series: 'rdmacg_unmetered_processes{instance="n1", device="rxe0"}', values: 2x40}
      - {series: 'rdmacg_unmetered_processes{instance="n1", device="rxe1"}', values: 0x30 1x9}
      - {series: 'rdmacg_audit_mismatches{instance="n1"}', values: 1x40}
      - {series: 'rdmacg_audit_mismatches{instance="n2"}', values: 0x30 1x9}
    alert_rule_test:
      - alertname: RdmacgUnmeteredHolders
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, device: rxe0}
            exp_annotations: {summary: 2 processes use rxe0 on n1 without the shim; run rdmactl audit}
      - alertname: RdmacgAuditMismatch
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1}
            exp_annotations: {summary: Counts on n1 differ from the kernel's; run rdmactl audit}

  - name: the kernel meter is missed only where there is a device, and a full table is told
    interval: 1m
    input_series:
      - {series: 'rdmacg_kernel_meter{instance="n1"}', values: 0x20}
      - {series: 'rdmacg_device_usage{instance="n1",device="mlx5_0",resource="qp"}', values: 0x20}
      - {series: 'rdmacg_kernel_meter{instance="n2"}', values: 0x20}
      - {series: 'rdmacg_meter_overflows_total{instance="n2"}', values: 0x20}
      - {series: 'rdmacg_meter_overflows_total{instance="n3"}', values: 0x10 3x10}
    alert_rule_test:
      - eval_time: 20m
        alertname: RdmacgKernelMeterDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "The kernel meter is not running on n1; run rdmactl doctor"}
      - eval_time: 20m
        alertname: RdmacgMeterFull
        exp_alerts:
          - exp_labels: {severity: critical, instance: n3}
            exp_annotations: {summary: "A table of the kernel meter on n3 was full; run rdmactl doctor"}

  - name: a job that goes on being refused is named, and one that gave up or is rarely refused is not
    interval: 1m
    input_series:
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/job_7", job_id="7", scope="job", resource="mr"}', values: 0+50000x10}
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/job_8", job_id="8", scope="job", resource="mr"}', values: 0 0 0 90000x7}
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/job_9", job_id="9", scope="job", resource="mr"}', values: 0+5x10}
      - {series: 'rdmacg_refusals_total{instance="n1", cgroup="/", job_id="", scope="cgroup", resource="mr"}', values: 0+50000x10}
      - {series: 'rdmacg_job_info{instance="n1", cgroup="/job_7", job_id="7", user="alice"}', values: 1x10}
      - {series: 'rdmacg_job_info{instance="n1", cgroup="/job_8", job_id="8", user="bob"}', values: 1x10}
      - {series: 'rdmacg_job_info{instance="n1", cgroup="/job_9", job_id="9", user="bob"}', values: 1x10}
    alert_rule_test:
      - alertname: RdmacgJobStuckAtLimit
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, cgroup: /job_7, job_id: "7", scope: job, resource: mr, user: alice}
            exp_annotations: {summary: Job 7 of alice on n1 is stuck at its mr limit; run rdmactl why --job 7}
