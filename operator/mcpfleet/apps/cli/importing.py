"""`mcpfleet import`."""

import asyncio
import os
import re
import shlex
from typing import Any, BinaryIO

import click

from mcpfleet.api.names import STORE_AGENT, STORE_NAMESPACE, to_label
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import emit, note, one_line, output_option, plain
from mcpfleet.configs.manifests import to_yaml
from mcpfleet.configs.reader import ClientConfigError, Config, read_config
from mcpfleet.configs.server import ImportedServer
from mcpfleet.configs.service_class import class_manifest, class_notes
from mcpfleet.configs.syntax import MAX_BYTES


@click.command("import")
@click.argument("file", type=click.File("rb"))
@option(
    "-n", "--namespace", help="The agent. Default: none in the manifests, and the context's with --apply."
)
@option("--apply", is_flag=True, help="Create or update the services and their Secrets in the cluster.")
@click.option("--as-class", is_flag=True, help="Make each server an McpServiceClass, for every team to use.")
@output_option("yaml", "json")
@option("--context", help="The kubeconfig context to use.")
@option("--kubeconfig", metavar="FILE", help="The kubeconfig to use, in place of $KUBECONFIG.")
def import_command(
    file: BinaryIO,
    namespace: str | None,
    apply: bool,
    as_class: bool,
    output: str | None,
    context: str | None,
    kubeconfig: str | None,
) -> None:
    """Turn an MCP client's config FILE, or a registry's server.json, into manifests.

    FILE is JSON, TOML or YAML, and - is standard input.
    The manifests go to standard output and hold no credential. Notes go to standard error.
    The exit status is 1 if any server was left out.
    """
    try:  # A class holds nothing from the environment of whoever imports it.
        config = read_config(file.read(MAX_BYTES + 1), {} if as_class else os.environ)
    except ClientConfigError as error:
        raise click.ClickException(plain(f"{file.name}: {error}")) from None
    for server in config.servers:
        for text in class_notes(server) if as_class else server.notes:
            note(one_line(f"{server.name}: {text}"))
    for name, text in config.skipped.items():
        note(one_line(f"{name}: {text}"))
    classes = _classes(config) if as_class else []
    if apply:
        asyncio.run(_apply(config, classes, namespace, kubeconfig, context))
    elif as_class:
        print_manifests(classes, output)
    else:
        _print(config, STORE_NAMESPACE if namespace == STORE_AGENT else namespace, output)
    for name, cause in config.errors.items():
        note(one_line(f"Error: {name}: {cause}"))
    if config.errors:
        raise SystemExit(1)


def _classes(config: Config) -> list[dict[str, Any]]:
    """Takes the servers out of `config`, as classes."""
    classes = []
    while config.servers:
        server = config.servers.pop(0)
        try:
            classes.append(class_manifest(server))
        except ClientConfigError as error:
            config.errors[server.name] = str(error)
    return classes


def print_manifests(manifests: list[dict[str, Any]], output: str | None) -> None:
    if output == "json":
        emit({"apiVersion": "v1", "kind": "List", "items": manifests}, output)
    else:
        click.echo(to_yaml(manifests).encode(), nl=False)  # UTF-8, whatever the terminal's encoding.


def _print(config: Config, agent: str | None, output: str | None) -> None:
    print_manifests([server.manifest(agent) for server in config.servers], output)
    for server in config.servers:
        explain_secret(server, list(server.credentials), agent and to_label(agent))


async def _apply(
    config: Config,
    classes: list[dict[str, Any]],
    agent: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    # Imported late: printing manifests needs no HTTP client.
    from mcpfleet.sdk._client.client import FleetClient
    from mcpfleet.sdk.errors import McpFleetError, UnavailableError

    try:
        client = FleetClient(kubeconfig, context)
    except McpFleetError as error:
        raise click.ClickException(plain(str(error))) from None
    async with client:
        agent = agent or client.namespace
        for manifest in classes:
            name = manifest["metadata"]["name"]
            try:
                await client.classes.apply(manifest)
            except McpFleetError as error:
                config.errors[name] = str(error)
            else:
                click.echo(f"mcpserviceclass.mcpfleet.dev/{name} applied")
        for server in config.servers:
            try:
                saved = await client.save(agent, server.name, server.spec, server.secret_values)
            except UnavailableError as error:
                raise click.ClickException(plain(str(error))) from None
            except McpFleetError as error:
                config.errors[server.name] = str(error)
            else:
                click.echo(f"mcpservice.mcpfleet.dev/{saved['metadata']['name']} applied")
                explain_secret(server, server.missing, saved["metadata"]["namespace"])


def explain_secret(server: ImportedServer, keys: list[str], namespace: str | None) -> None:
    if not keys:
        return
    words = ["kubectl create secret generic", server.secret_name, *(["-n", namespace] if namespace else [])]
    for key in keys:
        origin = server.credentials[key].origin
        wanted = f"<{origin} in the file>" if server.credentials[key].value else f"<your value for {origin}>"
        value = f'"{origin}"' if re.fullmatch(r"\$\w+", origin) else shlex.quote(wanted)
        words.append(f"--from-literal={key}={value}")
    note(f"{server.name}: needs a Secret. Fill in the values and run:\n  {' '.join(words)}")
