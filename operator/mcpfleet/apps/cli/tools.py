"""`mcpfleet tools` and `mcpfleet call`."""

import json
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import click

from mcpfleet.api.info import Json
from mcpfleet.api.search_tools import MAX_RESULTS
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import Table, emit, note, output_option, plain
from mcpfleet.apps.cli.session import Duration, client_command, complete_service, complete_tool
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.results import ToolInfo, ToolResult, block_text


@client_command("tools")
@click.argument("service", required=False, shell_complete=complete_service)
@click.option("--search", metavar="QUERY", help="List only the tools that fit, best first.")
@click.option("--limit", type=click.IntRange(1, MAX_RESULTS), default=10, help="How many --search gives.")
@option("--no-headers", is_flag=True, help="Leave out the first line.")
@output_option("json", "yaml", "wide", "name")
async def tools_command(
    client: FleetClient,
    namespace: str,
    service: str | None,
    search: str | None,
    limit: int,
    no_headers: bool,
    output: str | None,
) -> None:
    """List an agent's tools, or those of one SERVICE."""
    if search is None:
        tools = await client.list_tools(namespace, service)
    else:
        tools = await client.search_tools(namespace, search, limit, service)
    if output in ("json", "yaml"):
        emit([tool.to_dict() for tool in tools], output)
    elif not tools and search:
        note("No tool fits that search.")
    elif not tools:
        look = shlex.join(["mcpfleet", *(["get", service] if service else ["list"]), "-n", namespace])
        note(f"No tools found in {service or namespace}. `{look}` may show why.")
    elif output == "name":
        click.echo(plain("\n".join(tool.name for tool in tools)))
    elif output == "wide":
        rows = [
            [t.name, t.service_name, "yes" if t.read_only else "no", _signature(t), t.description]
            for t in tools
        ]
        Table("NAME", "SERVICE", "READ-ONLY", "ARGUMENTS", "DESCRIPTION", show_headers=not no_headers).print(
            rows
        )
    else:
        rows = [[tool.name, tool.service_name, _summary(tool.description)] for tool in tools]
        Table("NAME", "SERVICE", "DESCRIPTION", show_headers=not no_headers).print(rows)


def _summary(description: str) -> str:
    line = description.strip().partition("\n")[0]
    return line if len(line) <= 80 else f"{line[:77]}..."


def _properties(tool: ToolInfo) -> Json:
    properties = tool.input_schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _signature(tool: ToolInfo) -> str:
    required = tool.input_schema.get("required")
    return " ".join(
        name if isinstance(required, list) and name in required else f"[{name}]" for name in _properties(tool)
    )


@client_command("call")
@click.argument("tool", shell_complete=complete_tool)
@click.argument("arguments", nargs=-1)
@option("--timeout", type=Duration(), help="Cancel the call after this.")
@output_option("json", "yaml")
async def call_command(
    client: FleetClient,
    namespace: str,
    tool: str,
    arguments: Sequence[str],
    timeout: float | None,
    output: str | None,
) -> None:
    """Call a TOOL.

    ARGUMENTS are NAME=VALUE pairs, which take their types from the tool's schema, or one JSON object,
    or - to read that from stdin. The exit status is 1 when the tool reports an error.
    """
    if len(arguments) == 1 and (arguments[0] == "-" or arguments[0].lstrip().startswith(("{", "["))):
        values = _object(sys.stdin.buffer.read() if arguments[0] == "-" else arguments[0])
    else:
        texts = _pairs(arguments)
        schemas = _properties(await client.find_tool(namespace, tool)) if texts else {}
        if schemas and (unknown := [name for name in texts if name not in schemas]):
            # Sent all the same, since a schema may be open. Most servers would ignore a typo in silence.
            note(f"{tool} does not declare {', '.join(unknown)}. It takes: {', '.join(schemas)}")
        values = {name: _typed(text, schemas.get(name)) for name, text in texts.items()}
    result = await client.call_tool(namespace, tool, values, timeout=timeout)
    if output:
        emit(result.raw, output)
    else:
        click.echo(plain(_readable(result)).removesuffix("\n"), err=result.is_error)
    if result.is_error:
        raise click.exceptions.Exit(1)


def _object(text: str | bytes) -> Json:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise click.UsageError('The arguments are a JSON object, such as {"city": "Oslo"}.')
    return values


def _pairs(arguments: Sequence[str]) -> dict[str, str]:
    texts = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not (name and equals):
            raise click.UsageError(f"{argument!r} is neither NAME=VALUE nor one JSON object.")
        if name in texts:
            raise click.UsageError(f"{name!r} is given twice. Write a list as JSON: {name}='[1, 2]'")
        texts[name] = text
    return texts


def _typed(text: str, schema: Any) -> Any:
    """JSON, unless the tool takes a string here: a postcode or a version must stay as typed."""
    if _takes_string(schema):
        return text
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def _takes_string(schema: Any) -> bool:
    match schema:
        case {"type": "string"}:
            return True
        case {"type": list(types)}:
            return "string" in types
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return any(map(_takes_string, choices))
        case {"enum": list(choices)}:
            return all(isinstance(choice, str) for choice in choices)
    return False


def _readable(result: ToolResult) -> str:
    def shown(block: Json) -> str:
        if (text := block_text(block)) is not None:
            return text
        return f"[{block.get('type')} {block.get('uri') or block.get('mimeType') or ''}: see -o json]"

    return "\n".join(map(shown, result.content)) or result.text_output
