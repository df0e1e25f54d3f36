"""Logs on stderr: JSON lines for a collector, aligned text for a terminal."""

import atexit
import logging
import re
import sys
from functools import cache

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from mcpfleet.observability.sink import Sink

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


def _plain(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Escapes control characters, so that a server's text cannot move the cursor or forge a line."""
    return {
        key: _CONTROL.sub(lambda found: repr(found[0])[1:-1], value) if isinstance(value, str) else value
        for key, value in event.items()
    }


def configure_logs(level: str = "info", style: str = "auto") -> None:
    """Sets up `logging` and structlog alike. `style` is json, text or auto."""
    terminal = sys.stderr.isatty()
    rendering: list[Processor]
    if style == "text" or (style == "auto" and terminal):
        trace = structlog.dev.plain_traceback  # The default shows local variables.
        rendering = [_plain, structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=trace)]
    else:
        rendering = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]

    common: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper("iso"),
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *common, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
        cache_logger_on_first_use=True,
    )
    handler = _Handler()
    handler.setFormatter(
        formatter(
            foreign_pre_chain=[*common, structlog.stdlib.ExtraAdder()],
            processors=[formatter.remove_processors_meta, *rendering],
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("mcpfleet").setLevel(level.upper())
    logging.getLogger("asyncio").addFilter(lambda record: not _KOPF_STOPPED.search(str(record.msg)))
    for name, floor in _LIBRARIES.items():
        logging.getLogger(name).setLevel(floor)
