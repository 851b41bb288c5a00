# Prometheus alert rules. They expect every node's /metrics under the job "pgmm".
groups:
  - name: pgmm
    rules:
      - alert: PgmmNodeDown
        expr: up{job="pgmm"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "mmnode on {{ $labels.instance }} does not answer; its peers keep WAL for it"
      - alert: PgmmNoLeader
        expr: pgmm_raft_has_leader == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees no leader; DDL, join and leave will fail"
      - alert: PgmmLinkStalled
        expr: pgmm_link_state{state="stalled"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot apply the changes of {{ $labels.peer }}; mmctl status names the fix"
      - alert: PgmmUnhealthy
        expr: pgmm_cluster_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds the cluster unhealthy; see mmctl status"
      - alert: PgmmLag
        expr: pgmm_link_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind {{ $labels.peer }}"
      - alert: PgmmWALPilingUp
        # Half the limit, or 10 GB where there is none.
        expr: pgmm_wal_kept_bytes > (pgmm_wal_kept_limit_bytes / 2 or pgmm_wal_kept_bytes * 0 + 10 * 2^30)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps {{ $value | humanize1024 }}B of WAL for {{ $labels.peer }}"
      - alert: PgmmRowsDiffer
        expr: pgmm_verify_differing_rows > 0
        labels: {severity: critical}
        annotations:
          summary: "verify found rows that differ; see mmctl repair --dry-run"
      - alert: PgmmNotVerified
        expr: time() - pgmm_verify_equal_timestamp_seconds > 7 * 86400
        for: 2d
        labels: {severity: warning}
        annotations:
          summary: "a table has not been found equal for a week; set verify-interval"
      - alert: PgmmClockSkew
        expr: pgmm_clock_skew_seconds > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "the servers' clocks are {{ $value | humanizeDuration }} apart"
      - alert: PgmmSequenceRunningOut
        expr: pgmm_sequence_headroom_ratio < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "a sequence has under a tenth of its values left; mmctl status names it"
