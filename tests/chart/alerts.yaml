# Cases for `promtool test rules`. Replica a leads unless a case says otherwise.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: down is the leader's view, once, and lasts through a failover
    interval: 1m
    input_series:
      - {series: 'mcpfleet_leader{instance="a"}', values: 1x6 0x10}
      - {series: 'mcpfleet_leader{instance="b"}', values: 0x7 1x10}
      - {series: 'mcpfleet_service_info{instance="a", namespace="n", name="s", label_team="geo"}', values: 1x20}
      - {series: 'mcpfleet_service_info{instance="b", namespace="n", name="s", label_team="geo"}', values: 1x20}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="s", state="reconnecting"}', values: 1x2 0x20}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="s", state="unreachable"}', values: 0x2 1x20}
      - {series: 'mcpfleet_service_state{instance="b", namespace="n", name="s", state="reconnecting"}', values: 1x20}
      - {series: 'mcpfleet_service_info{instance="a", namespace="n", name="only-b-thinks-so"}', values: 1x20}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="only-b-thinks-so", state="reconnecting"}', values: 0x20}
      - {series: 'mcpfleet_service_state{instance="b", namespace="n", name="only-b-thinks-so", state="reconnecting"}', values: 1x20}
      - {series: 'mcpfleet_service_info{instance="a", namespace="n", name="suspended"}', values: 1x20}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="suspended", state="disconnected"}', values: 1x20}
    alert_rule_test:
      - {alertname: McpServiceDown, eval_time: 4m}
      - alertname: McpServiceDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: &service {severity: warning, namespace: n, name: s, label_team: geo}
            exp_annotations:
              summary: An MCP service is down.
              description: n/s has not been ready for 5 minutes.

  - name: flapping is many short drops, and not one outage
    interval: 1m
    input_series:
      - &leader {series: 'mcpfleet_leader{instance="a"}', values: 1x40}
      - &info {series: 'mcpfleet_service_info{instance="a", namespace="n", name="s", label_team="geo"}', values: 1x40}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="s", state="reconnecting"}', values: 0x40}
      - {series: 'mcpfleet_service_reconnects_total{instance="a", namespace="n", name="s"}', values: 0x3 1x3 2x3 3x3 4x20}
      - {series: 'mcpfleet_service_info{instance="a", namespace="n", name="outage"}', values: 1x40}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="outage", state="reconnecting"}', values: 1x14 0x20}
      - {series: 'mcpfleet_service_reconnects_total{instance="a", namespace="n", name="outage"}', values: 0+3x15 45x20}
    alert_rule_test:
      - {alertname: McpServiceFlapping, eval_time: 15m}
      - alertname: McpServiceFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: *service
            exp_annotations:
              summary: An MCP service keeps losing its connection.
              description: n/s has dropped and returned 4 times or more in 30 minutes.

  - name: slow checks count while the service is up
    interval: 1m
    input_series:
      - *info
      - {series: 'mcpfleet_service_response_seconds{instance="a", namespace="n", name="s"}', values: 3x40}
      - {series: 'mcpfleet_service_state{instance="a", namespace="n", name="s", state="healthy"}', values: 1x20 0x20}
    alert_rule_test:
      - alertname: McpServiceSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: *service
            exp_annotations:
              summary: An MCP service answers its checks slowly.
              description: n/s takes 3s to answer a check.
      - {alertname: McpServiceSlow, eval_time: 22m}

  - name: slow calls
    interval: 1m
    input_series:
      - *info
      - {series: 'mcpfleet_tool_call_duration_seconds_bucket{namespace="n", name="s", le="30.0"}', values: 0+10x20 208+8x30}
      - {series: 'mcpfleet_tool_call_duration_seconds_bucket{namespace="n", name="s", le="60.0"}', values: 0+10x50}
      - {series: 'mcpfleet_tool_call_duration_seconds_bucket{namespace="n", name="s", le="+Inf"}', values: 0+10x50}
    alert_rule_test:
      - {alertname: McpCallsSlow, eval_time: 20m}
      - alertname: McpCallsSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: *service
            exp_annotations:
              summary: Tool calls are slow.
              description: One call in 20 to n/s takes over 30 s.

  - name: failing calls are summed over replicas, and a rare failure is none
    interval: 1m
    input_series:
      - *info
      - {series: 'mcpfleet_tool_calls_total{instance="a", namespace="n", name="s", outcome="ok"}', values: 0+2x40}
      - {series: 'mcpfleet_tool_calls_total{instance="b", namespace="n", name="s", outcome="timeout"}', values: 0+2x40}
      - {series: 'mcpfleet_service_info{instance="a", namespace="n", name="quiet"}', values: 1x40}
      - {series: 'mcpfleet_tool_calls_total{instance="a", namespace="n", name="quiet", outcome="timeout"}', values: 0x8 1x30}
    alert_rule_test:
      - alertname: McpCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: *service
            exp_annotations:
              summary: Tool calls are failing.
              description: 50% of calls to n/s fail.

  - name: drift
    interval: 1m
    input_series:
      - *info
      - {series: 'mcpfleet_service_tools_drifted{instance="a", namespace="n", name="s"}', values: 0x2 2x10}
      - {series: 'mcpfleet_service_tools_drifted{instance="b", namespace="n", name="s"}', values: 0x2 2x10}
    alert_rule_test:
      - {alertname: McpToolsDrifted, eval_time: 2m}
      - alertname: McpToolsDrifted
        eval_time: 5m
        exp_alerts:
          - exp_labels: *service
            exp_annotations:
              summary: Pinned tools have changed.
              description: n/s has 2 new or changed tools, which are withheld.

  - name: the operator loses its leader, and then goes
    interval: 1m
    input_series:
      - {series: 'mcpfleet_leader{instance="a"}', values: 1x3 0x5 stale}
      - {series: 'mcpfleet_leader{instance="b"}', values: 0x9 stale}
    alert_rule_test:
      - {alertname: McpfleetLeaderless, eval_time: 3m}
      - {alertname: McpfleetAbsent, eval_time: 9m}
      - alertname: McpfleetLeaderless
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The mcpfleet operator has no leader.
              description: Calls are served, but no status or workload has been written for 2 minutes.
      - alertname: McpfleetAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The mcpfleet operator is absent.
              description: No replica has been scraped for 5 minutes. Agents may have no tools.

  - name: one replica's watch goes stale, and its audit sink blocks
    interval: 1m
    input_series:
      - {series: 'mcpfleet_watch_age_seconds{instance="a", resource="secrets"}', values: 59x10}
      - {series: 'mcpfleet_watch_age_seconds{instance="b", resource="secrets"}', values: 0+60x10}
      - {series: 'mcpfleet_audit_lost_lines_total{instance="a"}', values: 0x10}
      - {series: 'mcpfleet_audit_lost_lines_total{instance="b"}', values: 0x3 7x6}
    alert_rule_test:
      - alertname: McpfleetWatchStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, resource: secrets}
            exp_annotations:
              summary: An mcpfleet replica is not hearing of changes.
              description: b has heard nothing of secrets for over 3 minutes.
      - alertname: McpfleetAuditLinesLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: Audit lines were lost.
              description: b dropped audit lines, because its stdout was blocked.

  - name: an approval is left waiting, and another is decided in time
    interval: 1m
    input_series:
      - {series: 'mcpfleet_approvals_pending{namespace="ops", name="db", instance="a"}', values: 1x20}
      - {series: 'mcpfleet_approvals_pending{namespace="ops", name="ci", instance="a"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: McpApprovalsWaiting
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, name: db}
            exp_annotations:
              summary: Calls are waiting for approval.
              description: Calls to ops/db have waited for approval for 15 minutes.
