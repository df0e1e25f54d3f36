"""`mcpfleet bridge`: the sidecar in a stdio server's Pod."""

from pathlib import Path

import click
import uvloop

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.bridge.server import run_bridge
from mcpfleet.apps.bridge.shim import Shim
from mcpfleet.apps.cli.options import option
from mcpfleet.controller.workloads.workload import BRIDGE_PORT
from mcpfleet.observability.logs import configure_logs


@click.command(context_settings={"show_default": True})
@option(
    "--shim",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The folder shared with the server's container.",
)
@option("--token-digest", required=True, metavar="HEX", help="SHA-256 of the token that callers must show.")
@option("--host", default="", help="The address to listen on.  [default: all]")
@option("--port", type=click.IntRange(1, 65534), default=BRIDGE_PORT, help="Probes use the next one.")
@option(
    "--spec",
    type=McpServiceSpec.model_validate_json,
    default="{}",
    metavar="JSON",
    help="The fields that concern the process, as in an McpService.",
)
@option("--drain-timeout", type=click.FloatRange(0), default=60, help="Seconds for calls after SIGTERM.")
def bridge_command(
    shim: Path, token_digest: str, host: str, port: int, spec: McpServiceSpec, drain_timeout: float
) -> None:
    """Serve one stdio server over HTTP, inside its Pod. The operator runs this for you."""
    configure_logs()
    try:
        uvloop.run(run_bridge(Shim(shim), spec, token_digest, host, port, drain_timeout))
    except OSError as error:
        raise click.ClickException(str(error)) from error
