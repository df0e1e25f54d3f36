"""Checks a token's signature locally, so that a forgery costs no TokenReview. Passing grants nothing."""

import logging

import jwt

from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.refreshing_cache import RefreshingCache

log = logging.getLogger(__name__)

_KEYS_SECONDS = 10


class Signatures:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetches: RefreshingCache[None] = RefreshingCache(1)

    async def genuine(self, token: str) -> bool | None:
        """None when the cluster publishes no key of that id. Raises `jwt.PyJWTError` if it is malformed."""
        key_id = jwt.get_unverified_header(token).get("kid")
        if key_id not in self._keys:
            await self._fetches.get(None, self._fetch)
        if key_id not in self._keys:
            return None
        try:
            jwt.PyJWS().decode(token, self._keys[key_id])
        except jwt.PyJWTError:
            return False
        return True

    async def _fetch(self) -> tuple[None, float]:
        try:
            published = await self._kube.promptly(self._kube.request("GET", "/openid/v1/jwks", accept="*/*"))
            self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_dict(published).keys}
        except (KubeError, jwt.PyJWTError) as error:
            if isinstance(error, KubeError) and error.code == 0:
                raise  # An outage says nothing of the key.
            log.debug("Cannot read the cluster's token keys: %s", error)
        return None, _KEYS_SECONDS
