"""The MCP methods, the sessions of legacy callers, and notification streams."""
