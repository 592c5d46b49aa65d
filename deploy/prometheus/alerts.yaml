# Add this file to Prometheus's rule_files, or use it as the spec of a PrometheusRule.
groups:
  - name: pdp
    rules:
      - alert: PdpReloadStuck
        expr: pdp_source_failing{source="files"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses its policy files, so no edit to them is in force"
          description: The last good policies keep serving, and a restart would fail. `pdp status` names the file and line.

      # A healthy sidecar reads twice in a TTL. One that has never read has the age +Inf.
      - alert: PdpDatabaseStale
        expr: pdp_source_age_seconds{source="database"} > ignoring (source) (3 * pdp_ttl_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not read the database for three TTLs"
          description: New suspensions, limits and caps do not reach it. `pdp status` gives the cause.

      - alert: PdpUsageNotReported
        expr: increase(pdp_lease_failures_total[5m]) > 0 and increase(pdp_lease_renewals_total[5m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can neither report usage nor renew its leases"
          description: Teams with a fail-closed limit are refused once this sidecar's lease runs out.

      - alert: PdpDecisionLogDropping
        expr: increase(pdp_decision_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops lines of its decision log"
          description: The disk is full, or whatever reads the log is too slow.
