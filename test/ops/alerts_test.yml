rule_files: [../../packaging/examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pgmm", instance="well"}', values: 1x20}
      - {series: 'pgmm_raft_has_leader{instance="well"}', values: 1 0 1x18}
      - {series: 'pgmm_link_state{instance="well", peer="b", state="stalled"}', values: 0x20}
      - {series: 'pgmm_link_lag_seconds{instance="well", peer="b"}', values: 1x20}
      - {series: 'pgmm_wal_kept_bytes{instance="well", peer="b"}', values: 20e9x20}
      - {series: 'pgmm_wal_kept_limit_bytes{instance="well", peer="b"}', values: 100e9x20}
      - {series: 'pgmm_wal_kept_bytes{instance="well", peer="unlimited"}', values: 1e9x20}

      - {series: 'up{job="pgmm", instance="ill"}', values: 0x20}
      - {series: 'pgmm_raft_has_leader{instance="ill"}', values: 0x20}
      - {series: 'pgmm_cluster_healthy{instance="ill"}', values: 0x20}
      - {series: 'pgmm_link_state{instance="ill", peer="b", state="stalled"}', values: 1x20}
      - {series: 'pgmm_link_lag_seconds{instance="ill", peer="b"}', values: 90x20}
      - {series: 'pgmm_wal_kept_bytes{instance="ill", peer="b"}', values: 6e8x20}
      - {series: 'pgmm_wal_kept_limit_bytes{instance="ill", peer="b"}', values: 1e9x20}
      - {series: 'pgmm_wal_kept_bytes{instance="ill", peer="unlimited"}', values: 20e9x20}
      - {series: 'pgmm_verify_differing_rows{instance="ill"}', values: 3x20}
      - {series: 'pgmm_clock_skew_seconds{instance="ill"}', values: 2x20}
      - {series: 'pgmm_sequence_headroom_ratio{instance="ill"}', values: 0.05x20}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{instance="ill", alertname="PgmmNodeDown"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmNoLeader"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmUnhealthy"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmLinkStalled"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmLag"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmWALPilingUp"}', value: 2}
          - {labels: '{instance="ill", alertname="PgmmRowsDiffer"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmClockSkew"}', value: 1}
          - {labels: '{instance="ill", alertname="PgmmSequenceRunningOut"}', value: 1}
