"""The operator process: its parts put together, started and stopped."""
