"""Company sign-in: the gateway as a protected resource of an OpenID Connect issuer."""
