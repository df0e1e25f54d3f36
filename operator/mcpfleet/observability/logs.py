"""Logs on stderr: JSON lines for a collector, aligned text for a terminal."""

import atexit
import json
import logging
import re
import sys
from datetime import UTC, datetime
from functools import cache
from typing import Any

from mcpfleet.observability.sink import Sink

_STANDARD = {*vars(logging.makeLogRecord({})), "message"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# At lower levels these quote URLs, headers or whole objects, which may hold a Secret's value.
_LIBRARIES = {"kopf": logging.CRITICAL, "mcp": logging.CRITICAL, "fastmcp": logging.CRITICAL}
# What asyncio says of kopf's generators when a watch is stopped between two events.
_KOPF_STOPPED = re.compile("name='pause-waiter for |<async_generator_athrow .*RuntimeError")


@cache
def log_sink() -> Sink:
    sink = Sink(open(2, "wb", closefd=False))  # noqa: SIM115
    atexit.register(sink.close)
    return sink


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            log_sink().write(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """A line's fields, with those given as `extra`."""
    return {
        "event": record.getMessage(),
        "level": record.levelname.lower(),
        "logger": record.name,
        "timestamp": f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    } | {key: value for key, value in vars(record).items() if key not in _STANDARD}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(_fields(record) | trace, default=repr)


class _TextFormatter(logging.Formatter):
    def __init__(self, colors: bool) -> None:
        from structlog import dev  # It takes 4 MB, which a bridge would pay in every Pod.

        super().__init__()
        trace = dev.plain_traceback  # The default shows local variables.
        self._render = dev.ConsoleRenderer(colors=colors, exception_formatter=trace)

    def format(self, record: logging.LogRecord) -> str:
        fields = {key: _plain(value) for key, value in _fields(record).items()}
        return self._render(None, "", fields | {"exc_info": record.exc_info})


def _plain(value: Any) -> Any:
    """Escapes control characters, so that a server's text cannot move the cursor or forge a line."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], value) if isinstance(value, str) else value


def configure_logs(level: str = "info", style: str = "auto") -> None:
    """`style` is json, text or auto."""
    terminal = sys.stderr.isatty()
    as_text = style == "text" or (style == "auto" and terminal)
    handler = _Handler()
    handler.setFormatter(_TextFormatter(terminal) if as_text else _JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("mcpfleet").setLevel(level.upper())
    logging.getLogger("asyncio").addFilter(lambda record: not _KOPF_STOPPED.search(str(record.msg)))
    for name, floor in _LIBRARIES.items():
        logging.getLogger(name).setLevel(floor)
