"""Primitives that every layer shares: backoff, rate limits, tasks, queues and memory budgets."""
