"""A server with rich schemas, pictures, hostile text, and a tool that makes more tools."""

import base64
from typing import Annotated, Literal

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import Tool, ToolResult
from mcp.types import ImageContent, ResourceLink, TextContent
from pydantic import BaseModel, Field

from tests.console.steps import MARKUP
from tests.support.sample_server import serve

PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"><script>top.pwned=1</script></svg>'

server = FastMCP(MARKUP, version="2.0")


class Size(BaseModel):
    width: int
    height: int = 100


@server.tool
def order(
    title: Annotated[str, Field(description="What to call it.")],
    serial: int,
    size: Size,
    finish: Literal["matt", "gloss"] = "matt",
    framed: bool | None = None,
    price: float | None = None,
    tags: list[str] | None = None,
    extras: dict | None = None,
) -> dict:
    """Returns its arguments."""
    given = {"finish": finish, "framed": framed, "price": price, "tags": tags, "extras": extras}
    return {"title": title, "serial": serial, "size": size.model_dump()} | given


@server.tool(description=MARKUP, title=MARKUP)
def paint(fail: Annotated[bool, Field(description=MARKUP)] = False) -> ToolResult:
    if fail:
        raise ToolError(MARKUP)
    content = [
        TextContent(type="text", text=MARKUP),
        ImageContent(
            type="image", data=base64.b64encode(PICTURE.encode()).decode(), mime_type="image/svg+xml"
        ),
        ResourceLink(type="resource_link", name=MARKUP, uri="javascript:window.pwned=1"),
    ]
    return ToolResult(content=content, structured_content={"markup": MARKUP})


@server.tool
def grow(name: str, description: str, schema: dict | None = None) -> str:
    """Adds a tool."""
    tool = Tool.from_function(lambda: "grown", name=name, description=description)
    server.add_tool(tool.model_copy(update={"parameters": schema or tool.parameters}))
    return name


@server.prompt(description=MARKUP)
def pose(mood: str) -> str:
    return mood


@server.resource("studio://easel", description=MARKUP)
def easel() -> str:
    return "An easel"


@server.resource("studio://canvas/{title}{?size}")
def canvas(title: str, size: str = "small") -> str:
    return f"A {size} canvas of {title}"


if __name__ == "__main__":
    serve(server)
