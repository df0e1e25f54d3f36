"""The names under which an agent's endpoint lists tools and prompts."""

import re
from collections.abc import Iterable

from mcpfleet.api.names import short_hash

_LISTABLE = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LONGEST_PREFIX = 54


def prefix_of(service: str) -> str:
    """What an alias starts with. A cut name ends in a dash, so it is no other service's name."""
    return service if len(service) <= _LONGEST_PREFIX else f"{service[:36]}-{short_hash(service)}-"


def listed_names(service: str, names: Iterable[str]) -> dict[str, str]:
    """Listed name to the service's own. A service's name has no underscore, so no two services clash."""
    listed, prefix = {}, prefix_of(service)
    for name in names:
        plain = f"{service}_{name}"
        if _LISTABLE.fullmatch(plain):
            listed[plain] = name
        else:
            slug = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")
            listed.setdefault(f"{f'{prefix}_{slug}'[:55].rstrip('_')}_{short_hash(name)}", name)
    return listed
