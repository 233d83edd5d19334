---
# For `promtool test rules`. Its clock starts at 0.
rule_files: [../../../examples/monitoring/alerts.yml]
evaluation_interval: 5m
tests:
  - name: One run, which could not check everything, and then none
    interval: 5m
    input_series:
      - {series: 'apiwire_run_timestamp_seconds{report_dir="/a"}', values: 0x330}
      - {series: 'apiwire_run_passed{report_dir="/a"}', values: 0x330}
      - {series: 'apiwire_findings{report_dir="/a", severity="error", accepted="true"}', values: 1x330}
      - {series: 'apiwire_certificate_expiration_timestamp_seconds{kind="node"}', values: 700000x330}
      - {series: 'apiwire_certificate_expiration_timestamp_seconds{kind="rotating"}', values: 3600x330}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="ApiwireRunFailed"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 27h
        exp_samples:
          - {labels: '{alertname="ApiwireRunFailed"}', value: 1}
          - {labels: '{alertname="ApiwireRunOverdue"}', value: 1}
          - {labels: '{alertname="ApiwireCertificateEnding"}', value: 1}

  - name: No metrics
    interval: 5m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ApiwireMetricsAbsent"}', value: 1}
