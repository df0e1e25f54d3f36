"""MCP on the wire, with no I/O: JSON-RPC, server-sent events, revisions and errors."""
