"""Where a call can go: a shared connection, a borrowed one, or a caller's own."""
