"""State that is handed out and taken back: encrypted, bound to a purpose and a holder, and expiring."""

import hmac
import os
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

T = TypeVar("T", bound="Sealed")

_NONCE = 12


class Sealed(msgspec.Struct, array_like=True):
    expires: float


class Seal:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)
        self._signing_key = hmac.digest(key, b"signing", "sha256")

    def sign(self, text: str) -> str:
        """A digest that only our replicas can work out."""
        return hmac.digest(self._signing_key, text.encode(), "sha256").hex()

    def close(self, state: Sealed, holder: str) -> str:
        sealed = self.encrypt(msgspec.msgpack.encode(state), f"{type(state).__name__} {holder}")
        return urlsafe_b64encode(sealed).decode().rstrip("=")

    def open(self, kind: type[T], text: str, holder: str) -> T | None:
        """None when it is forged, expired, or another holder's."""
        try:
            plain = self.decrypt(urlsafe_b64decode(text + "=="), f"{kind.__name__} {holder}")
            state = msgspec.msgpack.decode(plain, type=kind)
        except ValueError:
            return None
        return state if state.expires > time.time() else None

    def encrypt(self, plain: bytes, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, plain, purpose.encode(errors="replace"))

    def decrypt(self, sealed: bytes, purpose: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], purpose.encode(errors="replace"))
        except InvalidTag:
            raise ValueError("not sealed with our key for this purpose") from None
