"""The web console: a page on loopback that acts as its user, through the SDK."""
