"""The listener's certificate, which cert-manager or the kubelet may replace at any time."""

import asyncio
import logging
import ssl
from pathlib import Path
from typing import NoReturn

from mcpfleet.apps.operator.settings import CannotStart

log = logging.getLogger(__name__)


class Certificate:
    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        try:
            self._seen = self._contents()
            self._current = self._load()
            self.context = self._load()
        except OSError as error:
            raise CannotStart(f"Cannot use --tls-cert and --tls-key as a PEM pair: {error}") from error
        # Switching contexts at each handshake means that a half-written pair is never served.
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            try:
                if (contents := self._contents()) != self._seen:
                    self._seen = contents
                    self._current = self._load()
                    log.info("Serving a new certificate.")
            except OSError as error:
                log.warning("Keeping the old certificate: %s", error)

    def _contents(self) -> list[bytes]:
        return [path.read_bytes() if path.exists() else b"" for path in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")  # Else OpenSSL would prompt for one.
        return context
