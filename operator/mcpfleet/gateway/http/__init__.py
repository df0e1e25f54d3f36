"""The HTTP side of the gateway: routes, request bodies and responses."""
