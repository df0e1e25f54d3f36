"""The public API, which `mcpfleet` exports. Modules whose names start with an underscore are private."""
