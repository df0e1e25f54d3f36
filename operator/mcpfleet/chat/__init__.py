"""The public names of chat. The SDK implements it."""
