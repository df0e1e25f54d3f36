"""How an agent's context and the store's context resolve the names of services and tools."""
