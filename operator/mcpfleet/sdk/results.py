"""The results of listing tools, calling one and testing a service."""

import json
from dataclasses import dataclass, field
from typing import Any

from mcpfleet.api.info import Json
from mcpfleet.api.names import GROUP


@dataclass(frozen=True, slots=True)
class ToolInfo:
    name: str
    """The name under which this context lists the tool."""
    service_name: str
    namespace: str
    definition: Json = field(repr=False)
    """The definition as the gateway serves it."""

    @property
    def service(self) -> str:
        """The name of the service's resource."""
        return str(self.definition["_meta"][f"{GROUP}/service"])

    @property
    def tool_name(self) -> str:
        """Its name within its service."""
        return str(self.definition["_meta"][f"{GROUP}/name"])

    @property
    def description(self) -> str:
        return str(self.definition.get("description") or "")

    @property
    def input_schema(self) -> Json:
        schema: Json = self.definition["inputSchema"]
        return schema

    inputSchema = input_schema

    @property
    def read_only(self) -> bool:
        """Whether the server claims that the tool changes nothing."""
        annotations = self.definition.get("annotations")
        return isinstance(annotations, dict) and annotations.get("readOnlyHint") is True

    def to_dict(self) -> Json:
        own = {"name": self.name, "service_name": self.service_name, "original_name": self.tool_name}
        return self.definition | own | {"description": self.description}

    def to_openai(self) -> Json:
        """An entry for `tools` in a chat completion request, which insists on `properties`."""
        parameters = {"type": "object", "properties": {}} | self.input_schema
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


class Content(dict[str, Any]):
    """A block of a result: a dict whose keys also read as attributes, as in `block.text`."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


@dataclass(frozen=True, slots=True, repr=False)
class ToolResult:
    raw: Json
    """The result as it was sent."""

    @property
    def content(self) -> list[Content]:
        blocks = self.raw.get("content")
        return (
            [Content(block) for block in blocks if isinstance(block, dict)]
            if isinstance(blocks, list)
            else []
        )

    @property
    def structured_content(self) -> Any:
        return self.raw.get("structuredContent")

    @property
    def is_error(self) -> bool:
        return self.raw.get("isError") is True

    @property
    def error(self) -> Json | None:
        """The reason, state and retryAfter, when the gateway and not the tool failed the call."""
        meta = self.raw.get("_meta")
        return meta.get(f"{GROUP}/error") if isinstance(meta, dict) else None

    @property
    def text_output(self) -> str:
        """The text blocks, or else the structured content as JSON."""
        texts = [text for block in self.content if (text := block_text(block)) is not None]
        if texts or self.structured_content is None:
            return "\n".join(texts)
        return json.dumps(self.structured_content, ensure_ascii=False)

    @property
    def data(self) -> Any:
        """The structured content, or else the text. Servers wrap a plain value as {"result": value}."""
        structured = self.structured_content
        if isinstance(structured, dict) and list(structured) == ["result"]:
            return structured["result"]
        return self.text_output if structured is None else structured

    def __repr__(self) -> str:
        text = self.text_output
        return f"ToolResult(is_error={self.is_error}, text_output={text[:200] + '...' * (len(text) > 200)!r})"


def block_text(block: Json) -> str | None:
    """The text of a text block or of an embedded text resource."""
    holder = block.get("resource", block)
    text = holder.get("text") if isinstance(holder, dict) else None
    return text if isinstance(text, str) else None


@dataclass(frozen=True, slots=True)
class CheckStep:
    name: str
    ok: bool | None
    """None when it does not apply or was not reached."""
    detail: str
    ms: float | None


@dataclass(frozen=True, slots=True)
class CheckResult:
    ok: bool
    steps: list[CheckStep]

    def __bool__(self) -> bool:
        return self.ok
