# Counters are summed over replicas. Each replica reports the whole fleet's devices, so those gauges take the largest.
groups:
  - name: bumpless-service
    rules:
      - alert: BumplessDown
        expr: up{job="bumpless"} == 0 or absent(up{job="bumpless"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.instance \"The service\" }} does not answer, or refuses Prometheus's key."
      - alert: BumplessSpoolFailing
        expr: bumpless_spool_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its data folder, so the fallback acts and answers are unlogged."
      - alert: BumplessRecordsLost
        expr: increase(bumpless_records_lost_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost unlogged records. `bumpless log verify` lists the gaps."
      - alert: BumplessDatabaseDown
        expr: bumpless_database_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the database. Control goes on while the spool has room."
      - alert: BumplessDiskFilling
        expr: bumpless_disk_left_seconds < 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.instance }} has room for {{ $value | humanizeDuration }} more."
      - alert: BumplessBacklogGrowing
        expr: bumpless_backlog > 100000 and deriv(bumpless_backlog[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} decides faster than the database takes the records."
      - alert: BumplessOverloaded
        expr: increase(bumpless_shed_total[2m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing requests for overload."
      - alert: BumplessSlow
        expr: histogram_quantile(0.99, rate(bumpless_batch_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over a second to answer one batch in a hundred."
      - alert: BumplessForgettingDevices
        expr: increase(bumpless_devices_forgotten_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more devices than --max-devices, and forgets their last actions."
      - alert: BumplessSharedMemoryDown
        expr: bumpless_memory_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Valkey."
      - alert: BumplessNoSingleJudge
        expr: sum(bumpless_judging) != 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas judge the rollouts, and one should."

  - name: bumpless-plants
    rules:
      - alert: BumplessAlarm
        expr: max by (plant, alarm) (bumpless_alarms{state="unacknowledged"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The alarm {{ $labels.alarm }} of {{ $labels.plant }} is unacknowledged on {{ $value }} devices."
      # Only of devices that have a version, and while no operator has set the plant's mode.
      - alert: BumplessPolicyStandingAside
        expr: |
          sum by (plant) (rate(bumpless_decisions_total{version!="", source=~"fallback|safe"}[5m]))
            / sum by (plant) (rate(bumpless_decisions_total{version!=""}[5m])) > 0.2
          and on (plant) bumpless_mode{mode="auto"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The policy of {{ $labels.plant }} stands aside in {{ $value | humanizePercentage }} of decisions."
      # A reason's counter appears with its first use, which `increase` would miss. A missed scrape is no first use.
      - alert: BumplessPolicyFailing
        expr: |
          sum by (plant) (
            bumpless_reasons_total{reason="policy_error"}
            unless last_over_time(bumpless_reasons_total{reason="policy_error"}[10m] offset 5m)
          )
          or sum by (plant) (increase(bumpless_reasons_total{reason="policy_error"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A policy of {{ $labels.plant }} has failed, or proposed no finite action."
      - alert: BumplessDevicesSilent
        expr: max by (plant) (bumpless_devices{state="silent"}) / max by (plant) (bumpless_devices{state="known"}) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the devices of {{ $labels.plant }} have stopped asking."
      - alert: BumplessActionsNotApplied
        expr: max by (plant) (bumpless_devices{state="not_applied"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} device(s) of {{ $labels.plant }} do not follow their actions."
      - alert: BumplessPlantProblem
        expr: max by (plant) (bumpless_plant_problems) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The file of {{ $labels.plant }} is broken, or a version in use fails it. See `bumpless status`."
      - alert: BumplessDrift
        expr: max by (plant) (bumpless_drift_score or bumpless_reward_drift_score) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plant }} has drifted from its policy's training data."
