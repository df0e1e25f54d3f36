"""`$(NAME)` expansion, by the rule that Kubernetes uses for a container's args."""

import re
from collections.abc import Container, Mapping

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]{0,253})\))")


def referenced(text: str) -> list[str]:
    return [match[1] for match in _REFERENCE.finditer(text) if match[1] is not None]


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$$` becomes `$`; a reference to an undefined name stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def referring_only_to(text: str, names: Container[str]) -> str:
    """`text`, with every reference to another name escaped."""
    return _REFERENCE.sub(
        lambda match: match[0] if match[1] is None or match[1] in names else escape(match[0]), text
    )


def escape(text: str) -> str:
    """The spelling of `text` that expands to itself."""
    return re.sub(r"\$(?=[$(])", "$$", text)
