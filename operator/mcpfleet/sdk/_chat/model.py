"""The chat completions endpoint of an OpenAI-compatible API. It needs the `chat` extra."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

import httpx2
import openai

from mcpfleet.sdk._chat.reply import ModelReply
from mcpfleet.sdk.errors import ChatError


def _setting(given: str | None, *variables: str) -> str:
    return next(filter(None, (given, *map(os.environ.get, variables))), "").strip()


class ChatModel:
    def __init__(
        self, name: str | None, base_url: str | None, api_key: str | None, extra_body: Mapping[str, Any]
    ) -> None:
        self.name = _setting(name, "MCPFLEET_MODEL", "OPENAI_MODEL")
        self._key = _setting(api_key, "MCPFLEET_API_KEY", "OPENAI_API_KEY")
        self._extra_body = extra_body
        url = _setting(base_url, "MCPFLEET_BASE_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE")
        if not self.name:
            raise ChatError("No model is named: pass --model (model=) or set OPENAI_MODEL.")
        if not (url or self._key):
            raise ChatError(
                "No API is named: set OPENAI_BASE_URL (--base-url), or OPENAI_API_KEY for OpenAI."
            )
        if url and not url.lower().startswith(("http://", "https://")):
            raise ChatError("The base URL must start with http:// or https://.")
        self._url = url.rstrip("/").removesuffix("/chat/completions") or "https://api.openai.com/v1"

    async def stream(
        self, reply: ModelReply, request: dict[str, Any]
    ) -> AsyncGenerator[tuple[str, str], None]:
        """Fills `reply`, and yields each piece of reasoning and text as it arrives."""
        try:
            async with (
                openai.AsyncOpenAI(base_url=self._url, api_key=self._key or "-", max_retries=0) as client,
                client.chat.completions.with_streaming_response.create(
                    model=self.name,
                    messages=request["messages"],
                    stream=True,
                    extra_body={**self._extra_body, **request},
                    extra_headers=None if self._key else {"Authorization": openai.omit},
                ) as response,
            ):
                body = httpx2.Response(200, content=_events(response), request=response.http_request)
                async with openai.AsyncStream[Any](cast_to=object, response=body, client=client) as chunks:
                    async for chunk in chunks:
                        if chunk == {"cut_short": True} and not reply.finish_reason:
                            raise self._error("ended its reply before it was complete.")
                        for choice in (chunk.get("choices") or [])[:1]:
                            yield reply.add(choice)
        except openai.APIStatusError as error:
            raise self._error(f"answered HTTP {error.status_code}: {error.body}") from None
        except (openai.OpenAIError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self._error(
                f"failed: {error} {getattr(error, 'body', '') or error.__cause__ or ''}"
            ) from None
        except (ValueError, AttributeError, TypeError) as error:
            raise self._error(f"sent something that is not a chat completion: {error}") from None

    def _error(self, what: str) -> ChatError:
        text = f"The model at {self._url} {what}"
        # Local servers take a dummy key such as "x", which is no secret.
        return ChatError(
            (text.replace(self._key, "[redacted]") if len(self._key) > 7 else text)[:1000].strip()
        )


async def _events(response: openai.AsyncAPIResponse[Any]) -> AsyncIterator[bytes]:
    if response.headers.get("Content-Type", "").startswith("application/json"):  # The server does not stream.
        yield b"data: %b\n\ndata: [DONE]\n\n" % b" ".join((await response.read()).splitlines())
        return
    async for data in response.iter_bytes():
        yield data
    # The package does not tell a stream that ended with [DONE] from one that was cut short. It stops at
    # [DONE], so it yields this event only in the second case.
    yield b'\n\ndata: {"cut_short": true}\n\n'
