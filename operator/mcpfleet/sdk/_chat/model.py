"""The chat completions endpoint of an OpenAI-compatible API."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

import aiohttp
from pydantic import BaseModel, ValidationError

from mcpfleet.protocol.event_stream import EventStream
from mcpfleet.sdk._chat.reply import Choice
from mcpfleet.sdk.errors import McpFleetError

OPENAI_URL = "https://api.openai.com/v1"
TIMEOUT = aiohttp.ClientTimeout(connect=30, sock_read=600)


class ChatError(McpFleetError):
    """The model could not be asked, or gave no answer."""


class _Chunk(BaseModel):
    choices: list[Choice] | None = None
    error: Any = None


def _setting(given: str | None, *variables: str) -> str:
    return next(filter(None, (given, *map(os.environ.get, variables))), "").strip()


class ChatModel:
    def __init__(
        self, name: str | None, base_url: str | None, api_key: str | None, extra_body: Mapping[str, Any]
    ) -> None:
        self.name = _setting(name, "MCPFLEET_MODEL", "OPENAI_MODEL")
        self._key = _setting(api_key, "MCPFLEET_API_KEY", "OPENAI_API_KEY")
        self._extra_body = dict(extra_body)
        base_url = _setting(base_url, "MCPFLEET_BASE_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE")
        if not self.name:
            raise ChatError("No model is named: pass --model (model=) or set OPENAI_MODEL.")
        if not (base_url or self._key):
            raise ChatError(
                "No API is named: set OPENAI_BASE_URL (--base-url), or OPENAI_API_KEY for OpenAI."
            )
        if base_url and not base_url.lower().startswith(("http://", "https://")):
            raise ChatError("The base URL must start with http:// or https://.")
        self._url = (base_url or OPENAI_URL).rstrip("/").removesuffix(
            "/chat/completions"
        ) + "/chat/completions"

    async def stream(self, request: Mapping[str, Any]) -> AsyncGenerator[Choice, None]:
        body = {"model": self.name, "stream": True, **self._extra_body, **request}
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=TIMEOUT, trust_env=True) as session,
                session.post(self._url, json=body, headers=headers) as response,
            ):
                if response.status != 200:
                    text = await response.content.read(4096)
                    raise self._error(f"answered HTTP {response.status}", text)
                finished = response.content_type == "application/json"
                async for data in _payloads(response):
                    if data.strip() == b"[DONE]":
                        return
                    for choice in self._choices(data)[:1]:
                        finished = finished or bool(choice.finish_reason)
                        yield choice
                if not finished:
                    raise self._error("ended its reply before it was complete")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise self._error("failed", (str(error) or type(error).__name__).encode()) from None

    def _choices(self, data: bytes) -> list[Choice]:
        try:
            chunk = _Chunk.model_validate_json(data)
        except ValidationError:
            raise self._error("sent something that is not a chat completion", data) from None
        if chunk.error:
            raise self._error("reported an error", data)
        return chunk.choices or []

    def _error(self, what: str, detail: bytes = b"") -> ChatError:
        text = f"The model at {self._url} {what}" + (
            f": {detail.decode(errors='replace')}" if detail else "."
        )
        # Local servers take a dummy key such as "x", which is no secret.
        return ChatError(
            (text.replace(self._key, "[redacted]") if len(self._key) > 7 else text)[:1000].strip()
        )


async def _payloads(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    if response.content_type == "application/json":  # It was asked not to stream, or cannot.
        yield await response.read()
        return
    events = EventStream()
    async for chunk in response.content.iter_any():
        for _, data in events.feed(chunk):
            if data:
                yield data
