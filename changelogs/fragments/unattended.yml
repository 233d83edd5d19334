minor_changes:
  - all roles - write ``metrics.prom`` beside the reports, for node_exporter's textfile collector. Alert rules are in
    ``examples/monitoring``.
  - all roles - publish ``apiwire_summary`` with ``set_stats``, for AWX workflows.
  - verify role - add ``apiwire_fail_on_warnings`` and ``apiwire_expiry_warning_days``.
