"""`mcpfleet classes` and `mcpfleet add`."""

import os
from collections.abc import Sequence

import click

from mcpfleet.api.info import Json
from mcpfleet.apps.cli.importing import explain_secret, print_manifests
from mcpfleet.apps.cli.output import Table, emit, note, one_line, output_option
from mcpfleet.apps.cli.session import client_command
from mcpfleet.configs.server import ImportedServer, SecretValue, secret_name
from mcpfleet.sdk._client.classes import service_of
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.credentials import pointed_at


@client_command("classes")
@output_option("json", "yaml")
async def classes_command(client: FleetClient, namespace: str, output: str | None) -> None:
    """List the approved servers, and the variables that a service of each may set."""
    classes = await client.list_classes(namespace)
    if output:
        return emit(classes, output)
    if not classes:
        return note("There are no classes. An administrator adds one with `mcpfleet import --as-class`.")
    rows = [
        [it["metadata"]["name"], it["metadata"]["generation"], it["spec"].get("description")]
        for it in classes
    ]
    Table("CLASS", "VERSION", "DESCRIPTION").print(rows)
    variables = [
        [each["metadata"]["name"], it["name"], "yes" if it.get("required") else "no", it.get("description")]
        for each in classes
        for it in each["spec"].get("variables", ())
    ]
    if variables:
        click.echo()
        Table("CLASS", "VARIABLE", "REQUIRED", "DESCRIPTION").print(variables)
    return None


def _values(_context: object, _parameter: object, given: Sequence[str]) -> dict[str, str]:
    values = {}
    for name, equals, value in (text.partition("=") for text in given):
        if not equals and name not in os.environ:
            # The text is not shown, since it may be a credential without its name.
            raise click.BadParameter("write VARIABLE=VALUE, or the name of a variable that is exported")
        values[name] = value if equals else os.environ[name]
    return values


def _secret_keys(_context: object, _parameter: object, given: Sequence[str]) -> dict[str, Json]:
    keys = {}
    for name, _, source in (text.partition("=") for text in given):
        secret, _, key = source.partition("/")
        if not (name and secret):
            raise click.BadParameter("write VARIABLE=SECRET, or VARIABLE=SECRET/KEY")
        keys[name] = {"name": secret, "key": key or name}
    return keys


@client_command("add")
@click.argument("class_name", metavar="CLASS")
@click.argument("name", required=False)
@click.option(
    "-e",
    "--env",
    "values",
    multiple=True,
    callback=_values,
    metavar="VARIABLE[=VALUE]",
    help="A variable's value. Without =VALUE, it is read from your environment.",
)
@click.option(
    "--secret",
    "secret_keys",
    multiple=True,
    callback=_secret_keys,
    metavar="VARIABLE=SECRET[/KEY]",
    help="Read a variable from an existing Secret. Default key: the variable's name.",
)
@click.option(
    "--apply", is_flag=True, help="Create the service, and a Secret for its values, in the cluster."
)
@output_option("yaml", "json")
async def add_command(
    client: FleetClient,
    namespace: str,
    class_name: str,
    name: str | None,
    values: dict[str, str],
    secret_keys: dict[str, Json],
    apply: bool,
    output: str | None,
) -> None:
    """Add a service of an approved CLASS. Its NAME defaults to the class's.

    Without --apply, the manifest goes to standard output and holds no credential.
    """
    name = name or class_name
    if apply:
        saved = await client.add_from_class(namespace, class_name, name, values, secret_keys)
        return click.echo(f"mcpservice.mcpfleet.dev/{saved['metadata']['name']} created")
    place = client.namespace_of(namespace)
    service = service_of(await client.classes.get(place, class_name), values, secret_keys)
    wanted = [*service.credentials, *(variable["name"] for variable in service.missing)]
    spec = pointed_at(service.spec, {key: {"name": secret_name(name), "key": key} for key in wanted})
    server = ImportedServer(name, spec, {key: SecretValue(f"${key}", None) for key in wanted})
    print_manifests([server.manifest(place)], output)
    explain_secret(server, wanted, place)
    return note(f"{one_line(name)}: nothing was created. Apply this manifest, or add --apply.")
