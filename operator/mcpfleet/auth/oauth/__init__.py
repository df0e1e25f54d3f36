"""OAuth to MCP servers."""
