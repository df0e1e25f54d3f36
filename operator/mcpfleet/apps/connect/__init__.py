"""An agent's endpoint as a stdio MCP server."""
