"""Forwarding between replicas, and which replica holds a caller's state."""
