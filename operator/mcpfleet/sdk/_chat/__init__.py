"""A model that uses an agent's tools."""
