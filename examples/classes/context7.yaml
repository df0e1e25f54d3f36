apiVersion: mcpfleet.dev/v1alpha1
kind: McpServiceClass
metadata: {name: context7}
spec:
  description: Current documentation of open-source libraries
  variables:
    - {name: CONTEXT7_API_KEY, description: An API key for higher rate limits}
  template:
    command: npx
    args: [-y, "@upstash/context7-mcp@4.7.1"]
    scaleToZeroAfter: 10m
    # HTTPS to public addresses only, for npm and for Context7's API.
    egress:
      - to:
          - ipBlock:
              cidr: 0.0.0.0/0
              except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        ports: [{port: 443}]
