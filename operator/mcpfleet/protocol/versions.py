"""The protocol's revisions, oldest first. `mcp_types` has the same lists, but imports all of its models."""

LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSIONS = ("2026-07-28",)
LATEST_LEGACY, LATEST_MODERN = LEGACY_VERSIONS[-1], MODERN_VERSIONS[-1]
