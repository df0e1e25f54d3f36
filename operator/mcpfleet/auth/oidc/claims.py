"""A person's name and groups in RBAC, from the issuer's claims."""

from dataclasses import dataclass

from mcpfleet.auth.oidc.issuer import Claims, invalid_token, strings
from mcpfleet.gateway.ports import Caller

MAX_NAME = 512


@dataclass(frozen=True)
class ClaimMapping:
    username: str = "sub"
    groups: str = "groups"
    prefix: str = "oidc:"

    def caller(self, claims: Claims) -> Caller:
        """Raises `Refused` when the claims name nobody. A group that cannot be used is left out."""
        name = claims.get(self.username)
        if not isinstance(name, str) or not self._usable(name):
            raise invalid_token(f"its claim {self.username} is missing, or is not a usable name.")
        if self.username == "email" and claims.get("email_verified", True) not in (True, "true"):
            raise invalid_token("the issuer has not verified its email address.")
        groups = filter(self._usable, dict.fromkeys(strings(claims.get(self.groups))))
        return Caller(self.prefix + name, groups=tuple(self.prefix + group for group in groups))

    def _usable(self, value: str) -> bool:
        """Names that start with `system:` are Kubernetes' own, whichever prefix is configured."""
        reserved = (self.prefix + value).startswith("system:")
        return 0 < len(value) <= MAX_NAME and value.isprintable() and not reserved
