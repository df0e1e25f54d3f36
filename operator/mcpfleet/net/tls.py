"""The certificates that a service trusts and presents."""

import ssl
import tempfile
from dataclasses import dataclass, field
from functools import lru_cache

from mcpfleet.protocol.errors import NotTaken


@dataclass(frozen=True)
class TlsMaterial:
    ca: str | None = None
    certificate: str | None = None
    key: str | None = field(default=None, repr=False)


@lru_cache(maxsize=256)
def tls_context(tls: TlsMaterial) -> ssl.SSLContext:
    try:
        if tls.ca is None:
            context = ssl.create_default_context()
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate CA will do.
            context.load_verify_locations(cadata=_ascii(tls.ca))
        if tls.certificate:
            with tempfile.NamedTemporaryFile("w") as pem:  # ssl reads keys from files only.
                pem.write(_ascii(f"{tls.certificate}\n{tls.key or ''}"))
                pem.flush()
                context.load_cert_chain(pem.name, password="")
    except (ssl.SSLError, ValueError, TypeError):
        message = "spec.tls does not lead to PEM certificates and a matching, unencrypted key."
        raise NotTaken("InvalidConfig", message) from None
    return context


def _ascii(pem: str) -> str:
    """Bundles have comments in any script, and editors add a byte order mark."""
    return pem.encode("ascii", "ignore").decode()
