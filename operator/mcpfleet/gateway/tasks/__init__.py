"""MCP tasks: calls that go on after their reply, for callers and servers of either era."""
