"""The stages that a call passes on its way to a backend."""
