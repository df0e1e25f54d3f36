"""The clients of the Kubernetes API, to change things, and of the gateway, for live state and calls."""
