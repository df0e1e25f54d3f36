"""Options that can also be set by an `MCPFLEET_*` variable."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """Like `click.option`; `--metrics-listen` also reads `MCPFLEET_METRICS_LISTEN`."""
    flag = next(name for name in names if name.startswith("--")).split("/")[0]
    settings.setdefault("envvar", "MCPFLEET_" + flag[2:].replace("-", "_").upper())
    return click.option(*names, show_envvar=True, **settings)
