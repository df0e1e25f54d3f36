# Every replica exports every service. States are taken from the leader, and calls are summed.
# An alert on a service is multiplied into mcpfleet:service_info, so that it carries the chosen labels.
groups:
  - name: mcpfleet.services
    rules:
      # The chart adds monitoring.infoLabels to this list.
      - record: mcpfleet:service_info
        expr: max by (namespace, name) (mcpfleet_service_info)

      # Between two leaders, down is what all replicas agree on, so that a failover resolves no alert.
      - record: mcpfleet:service_down
        expr: |-
          max by (namespace, name) (
            mcpfleet_service_state{state=~"initializing|reconnecting|unreachable"}
            and on (job, instance) mcpfleet_leader == 1
          )
          or min by (namespace, name) (
            sum without (state) (mcpfleet_service_state{state=~"initializing|reconnecting|unreachable"})
          )

      # Catches a drop that was over between two scrapes, and not the retries of one long outage.
      - record: mcpfleet:service_recovered
        expr: |-
          group by (namespace, name) (
            mcpfleet_service_reconnects_total > mcpfleet_service_reconnects_total offset 2m
          )
          and mcpfleet:service_down == 0

      - alert: McpServiceDown
        expr: mcpfleet:service_info * on (namespace, name) group_left () (mcpfleet:service_down == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An MCP service is down.
          description: "{{ $labels.namespace }}/{{ $labels.name }} has not been ready for 5 minutes."

      - alert: McpServiceFlapping
        expr: |-
          mcpfleet:service_info * on (namespace, name) group_left ()
          (count_over_time(mcpfleet:service_recovered[30m:2m]) >= 4)
        labels: {severity: warning}
        annotations:
          summary: An MCP service keeps losing its connection.
          description: "{{ $labels.namespace }}/{{ $labels.name }} has dropped and returned 4 times or more in 30 minutes."

      - alert: McpServiceSlow
        expr: |-
          mcpfleet:service_info * on (namespace, name) group_left ()
          (min by (namespace, name) (mcpfleet_service_response_seconds) > 2)
          and on (namespace, name) mcpfleet_service_state{state=~"healthy|warning"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An MCP service answers its checks slowly.
          description: "{{ $labels.namespace }}/{{ $labels.name }} takes {{ $value | humanizeDuration }} to answer a check."

      - alert: McpCallsSlow
        expr: |-
          mcpfleet:service_info * on (namespace, name) group_left () (
            histogram_quantile(0.95, sum by (namespace, name, le) (rate(mcpfleet_tool_call_duration_seconds_bucket[10m]))) > 30
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tool calls are slow.
          description: "One call in 20 to {{ $labels.namespace }}/{{ $labels.name }} takes over 30 s."

      - alert: McpCallsFailing
        expr: |-
          mcpfleet:service_info * on (namespace, name) group_left () (
            (sum by (namespace, name) (increase(mcpfleet_tool_calls_total{outcome!~"ok|input_required|cancelled"}[10m])) >= 5)
            / sum by (namespace, name) (increase(mcpfleet_tool_calls_total[10m])) > 0.25
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tool calls are failing.
          description: "{{ $value | humanizePercentage }} of calls to {{ $labels.namespace }}/{{ $labels.name }} fail."

      - alert: McpToolsDrifted
        expr: |-
          mcpfleet:service_info * on (namespace, name) group_left ()
          (max by (namespace, name) (mcpfleet_service_tools_drifted) > 0)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Pinned tools have changed.
          description: "{{ $labels.namespace }}/{{ $labels.name }} has {{ $value }} new or changed tools, which are withheld."

  - name: mcpfleet.operator
    rules:
      - alert: McpApprovalsWaiting
        expr: max by (namespace, name) (mcpfleet_approvals_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls are waiting for approval.
          description: "Calls to {{ $labels.namespace }}/{{ $labels.name }} have waited for approval for 15 minutes."

      - alert: McpfleetAbsent
        expr: absent(mcpfleet_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The mcpfleet operator is absent.
          description: No replica has been scraped for 5 minutes. Agents may have no tools.

      - alert: McpfleetLeaderless
        expr: max by (namespace, job) (mcpfleet_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The mcpfleet operator has no leader.
          description: Calls are served, but no status or workload has been written for 2 minutes.

      - alert: McpfleetWatchStale
        expr: mcpfleet_watch_age_seconds > 180
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An mcpfleet replica is not hearing of changes.
          description: "{{ $labels.instance }} has heard nothing of {{ $labels.resource }} for over 3 minutes."

      - alert: McpfleetAuditLinesLost
        expr: increase(mcpfleet_audit_lost_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Audit lines were lost.
          description: "{{ $labels.instance }} dropped audit lines, because its stdout was blocked."
