"""What an endpoint's URL selects: search in place of all tools, some services, or only read-only tools."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl

from mcpfleet.api.names import DNS_LABEL
from mcpfleet.gateway.ports import Refused

_PARAMETERS = {"services": "services", "service": "services", "readonly": "readOnly"}
"""By a spelling that could be meant as it. A near miss is refused, since ignoring it would show too much."""


class Selection(NamedTuple):
    search: bool = False
    services: frozenset[str] | None = None
    read_only: bool = False


EVERYTHING = Selection()


@lru_cache(maxsize=64)
def parse(query: str, search: bool) -> Selection:
    """Raises `Refused`."""
    given: dict[str, str] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if meant := _PARAMETERS.get(re.sub("[-_]", "", name.lower())):
            if name != meant or name in given:
                raise Refused(400, f"Give the URL's parameter {meant} once, spelled in that way.")
            given[name] = text
    if given.get("readOnly", "true") not in ("true", "false"):
        raise Refused(400, "The URL's parameter readOnly is true or false.")
    services = frozenset(given["services"].split(",")) if "services" in given else None
    if not all(re.fullmatch(DNS_LABEL, name) for name in services or ()):
        raise Refused(400, "The URL's parameter services is the names of services, with commas between them.")
    return Selection(search, services, given.get("readOnly") == "true")
