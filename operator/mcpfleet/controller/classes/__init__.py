"""McpServiceClasses: which version of its class each service runs, and how a change rolls out."""
