"""Puts a model's reply together from the pieces in which it is streamed."""

import json
import secrets
from dataclasses import dataclass, field
from io import StringIO
from typing import Any

ChatMessage = dict[str, Any]


@dataclass
class RequestedCall:
    id: str = ""
    name: str = ""
    argument_pieces: StringIO = field(default_factory=StringIO)
    extra_content: Any = None
    """Gemini requires this field in the history, unchanged."""

    @property
    def argument_text(self) -> str:
        return self.argument_pieces.getvalue().strip()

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
        self._text = StringIO()
        self._reasoning = StringIO()
        self._calls: dict[int, list[RequestedCall]] = {}

    def add(self, choice: dict[str, Any]) -> tuple[str, str]:
        """Adds one choice of a chunk, or of a whole completion, and gives its reasoning and its text."""
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or choice.get("message") or {}
        self._text.write(text := delta.get("content") or "")
        self._reasoning.write(reasoning := delta.get("reasoning_content") or "")
        for position, piece in enumerate(delta.get("tool_calls") or []):
            self._add_piece(position if piece.get("index") is None else int(piece["index"]), piece)
        return reasoning or str(delta.get("reasoning") or ""), text

    def _add_piece(self, index: int, piece: dict[str, Any]) -> None:
        function, call_id = piece.get("function") or {}, str(piece.get("id") or "")
        name, arguments = function.get("name"), function.get("arguments")
        calls = self._calls.setdefault(index, [RequestedCall()])
        # Some servers give every call the same index, or none, so that only the id sets them apart.
        if call_id and name and calls[-1].id not in ("", call_id):
            calls.append(RequestedCall())
        call = calls[-1]
        call.id = call.id or call_id
        call.extra_content = piece.get("extra_content") or call.extra_content
        if name and name != call.name:  # Some servers repeat the name in every piece, and some split it.
            call.name += name
        whole = isinstance(arguments, dict)
        call.argument_pieces.write(json.dumps(arguments, ensure_ascii=False) if whole else arguments or "")

    @property
    def text(self) -> str:
        return self._text.getvalue()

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
            if reasoning := self._reasoning.getvalue():
                message["reasoning_content"] = reasoning
        return message
