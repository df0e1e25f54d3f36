"""Puts a model's reply together from the pieces in which it is streamed."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

ChatMessage = dict[str, Any]


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class Delta(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallPiece] | None = None


class Choice(BaseModel):
    delta: Delta | None = Field(None, validation_alias=AliasChoices("delta", "message"))
    finish_reason: str | None = None


@dataclass
class RequestedCall:
    id: str = ""
    name: str = ""
    argument_pieces: list[str] = field(default_factory=list)
    extra_content: Any = None
    """Gemini wants this back as it sent it."""

    @property
    def argument_text(self) -> str:
        return "".join(self.argument_pieces).strip()

    @property
    def arguments(self) -> dict[str, Any] | None:
        """None unless they are a JSON object."""
        try:
            value = json.loads(self.argument_text or "{}")
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def message(self) -> ChatMessage:
        # Servers parse the history's arguments, and refuse the whole request over broken ones.
        function = {"name": self.name, "arguments": self.argument_text if self.arguments else "{}"}
        extra = {"extra_content": self.extra_content} if self.extra_content else {}
        return {"id": self.id, "type": "function", "function": function} | extra


class ModelReply:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, list[RequestedCall]] = {}

    def add(self, choice: Choice) -> None:
        self.finish_reason = choice.finish_reason or self.finish_reason
        if delta := choice.delta:
            self._text.append(delta.content or "")
            self._reasoning.append(delta.reasoning_content or "")
            for position, piece in enumerate(delta.tool_calls or []):
                self._add_piece(position if piece.index is None else piece.index, piece)

    def _add_piece(self, index: int, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        calls = self._calls.setdefault(index, [RequestedCall()])
        # Some servers give every call the same index, or none: only the id sets them apart.
        if piece.id and function.name and calls[-1].id not in ("", piece.id):
            calls.append(RequestedCall())
        call = calls[-1]
        call.id = call.id or piece.id or ""
        call.extra_content = piece.extra_content or call.extra_content
        if function.name and function.name != call.name:  # Some repeat it in every piece, some split it.
            call.name += function.name
        if isinstance(function.arguments, dict):
            call.argument_pieces.append(json.dumps(function.arguments, ensure_ascii=False))
        elif function.arguments:
            call.argument_pieces.append(function.arguments)

    @property
    def text(self) -> str:
        return "".join(self._text)

    def calls(self) -> list[RequestedCall]:
        """In the order of their index, each with an id of its own."""
        calls: dict[str, RequestedCall] = {}
        for _, group in sorted(self._calls.items()):
            for call in group:
                if not call.id or call.id in calls:
                    call.id = f"call_{secrets.token_hex(6)}"
                if call.name or call.argument_text:
                    calls[call.id] = call
        return list(calls.values())

    def message(self) -> ChatMessage:
        message: ChatMessage = {"role": "assistant", "content": self.text}
        if calls := self.calls():
            message["tool_calls"] = [call.message() for call in calls]
            # A thinking model needs its reasoning back to go on after a call.
            if reasoning := "".join(self._reasoning):
                message["reasoning_content"] = reasoning
        return message
