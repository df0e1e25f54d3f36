apiVersion: mcpfleet.dev/v1alpha1
kind: McpServiceClass
metadata: {name: time}
spec:
  description: The current time, and conversions between time zones
  variables:
    - {name: TIMEZONE, description: "The local time zone, such as Europe/Paris", default: UTC, secret: false}
  template:
    command: uvx
    args: [mcp-server-time==2026.10.19, --local-timezone=$(TIMEZONE)]
    scaleToZeroAfter: 10m
