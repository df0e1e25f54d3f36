"""The health state machine: pure, on an injected clock."""
