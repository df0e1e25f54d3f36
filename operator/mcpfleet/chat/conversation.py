"""The events that `Context.chat` passes to `on_event`, and the error that it raises."""

from mcpfleet.sdk._chat.conversation import Chat, Event, Reasoning, Text, ToolCall, ToolOutcome
from mcpfleet.sdk.errors import ChatError

__all__ = ["Chat", "ChatError", "Event", "Reasoning", "Text", "ToolCall", "ToolOutcome"]
