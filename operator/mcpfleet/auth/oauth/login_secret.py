"""The Secret that `mcpfleet login` makes and the leader keeps fresh."""

import base64
from typing import Any, Protocol

from pydantic import ValidationError

from mcpfleet.api.names import GROUP, reference_to
from mcpfleet.auth.oauth.tokens import Client, Private, Token
from mcpfleet.runtime.failure import Failure

SECRET_TYPE = f"{GROUP}/login"
LOGIN_FOR = f"{GROUP}/login-for"
_KEY = "login.json"

Secret = dict[str, Any]
"""As the API server sends it."""


class Secrets(Protocol):
    async def read(self, namespace: str, name: str) -> Secret | None:
        """From the API server, not from a cache."""

    async def replace(self, secret: Secret) -> bool:
        """False when it was changed or deleted since it was read."""


class StoredLogin(Private):
    id: str
    """Differs for each time that someone logs in."""
    serial: int = 0
    """Counts refreshes, so that a late watch event cannot bring back a spent token."""
    server: str
    """The only URL to which the tokens are sent."""
    issuer: str
    token_url: str
    resource: str
    client: Client
    token: Token
    lapsed: bool = False


def _made_for(secret: Secret, service: str) -> bool:
    annotations = secret["metadata"].get("annotations") or {}
    return secret.get("type") == SECRET_TYPE and annotations.get(LOGIN_FOR) == service


def require_made_for(secret: Secret | None, service: str) -> None:
    if secret is not None and not _made_for(secret, service):
        raise Failure(
            "InvalidConfig",
            f"The Secret {secret['metadata']['name']} was not made by `mcpfleet login` for this service: "
            "name another in auth.login.secretName.",
        )


def read_login(secret: Secret | None, service: str) -> StoredLogin | None:
    if secret is None or not _made_for(secret, service):
        return None
    try:
        return StoredLogin.model_validate_json(base64.b64decode((secret.get("data") or {}).get(_KEY, "")))
    except ValidationError:
        return None


def with_login(secret: Secret, login: StoredLogin) -> Secret:
    encoded = base64.b64encode(login.model_dump_json().encode()).decode()
    return secret | {"data": (secret.get("data") or {}) | {_KEY: encoded}}


def empty_secret(name: str, service: dict[str, Any]) -> Secret:
    """Owned by the service, so that deleting one deletes its tokens."""
    metadata = service["metadata"]
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": SECRET_TYPE,
        "metadata": {
            "name": name,
            "namespace": metadata["namespace"],
            "annotations": {LOGIN_FOR: metadata["name"]},
            "ownerReferences": [reference_to(metadata["name"], metadata["uid"])],
        },
    }
