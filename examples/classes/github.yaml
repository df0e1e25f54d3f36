apiVersion: mcpfleet.dev/v1alpha1
kind: McpServiceClass
metadata: {name: github}
spec:
  description: GitHub's own hosted server, for repositories, issues and pull requests
  variables:
    - {name: GITHUB_TOKEN, description: A personal access token, required: true}
  template:
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer $(GITHUB_TOKEN)
