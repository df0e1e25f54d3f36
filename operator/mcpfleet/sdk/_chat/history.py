"""What the model is told of the conversation so far."""

import json
from dataclasses import dataclass, field

from mcpfleet.sdk._chat.reply import ChatMessage

Round = list[ChatMessage]
"""One message of the model and the results of its calls. They stay or go together."""


@dataclass
class Turn:
    question: ChatMessage
    rounds: list[Round] = field(default_factory=list)

    @property
    def messages(self) -> list[ChatMessage]:
        return [self.question, *(message for each in self.rounds for message in each)]


def size(messages: list[ChatMessage]) -> int:
    return sum(len(json.dumps(message, ensure_ascii=False)) for message in messages)


def trim(turns: list[Turn], limit: int) -> None:
    """Drops the oldest turns, then the oldest rounds. The last question and its last round always stay."""
    excess = sum(size(turn.messages) for turn in turns) - limit
    while excess > 0 and len(turns) > 1:
        excess -= size(turns.pop(0).messages)
    while excess > 0 and len(turns[0].rounds) > 1:
        excess -= size(turns[0].rounds.pop(0))
