---
# Prometheus alert rules for a `verify` that runs once a day. See docs/unattended.md.
groups:
  - name: apiwire
    rules:
      - alert: ApiwireErrorFound
        expr: apiwire_findings{severity="error", accepted="false"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A path to or from the API server is broken, or will be at the next restart: {{ $labels.rule }}"
          description: "The cause and the fix are in {{ $labels.report_dir }}/report.html."

      - alert: ApiwireRunFailed
        expr: >-
          apiwire_run_passed == 0
          unless on (instance, report_dir) apiwire_findings{severity="error", accepted="false"}
        labels: {severity: warning}
        annotations:
          summary: The run was refused, could not check everything, or was told to fail on warnings
          description: "The reason is in {{ $labels.report_dir }}/report.html."

      # Not those that a kubelet or an add-on replaces by itself, some of which are issued for a day.
      - alert: ApiwireCertificateEnding
        expr: apiwire_certificate_expiration_timestamp_seconds{kind=~"ca|node"} - time() < 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The certificate {{ $labels.common_name }} ends within a week, or has ended"
          description: "{{ $labels.host }} {{ $labels.subject }}: see {{ $labels.report_dir }}/report.html."

      # A run that is killed, or never starts, leaves the earlier figures.
      - alert: ApiwireRunOverdue
        expr: time() - apiwire_run_timestamp_seconds > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No run has finished for {{ $value | humanizeDuration }}"
          description: "See the log of the job that writes {{ $labels.report_dir }}."

      - alert: ApiwireMetricsAbsent
        expr: absent(apiwire_run_timestamp_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No run's metrics are being scraped
          description: Check that node_exporter can read metrics.prom through the link in its textfile directory.
