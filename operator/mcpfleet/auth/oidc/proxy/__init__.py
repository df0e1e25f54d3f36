"""The authorization server with which the gateway fronts an issuer that lets no client register."""
