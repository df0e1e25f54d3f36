"""`mcpfleet run`: the operator."""

import json
import os
import re
import resource
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import click
from yarl import URL

from mcpfleet import __version__
from mcpfleet.api.names import DNS_LABEL, STORE_NAMESPACE
from mcpfleet.api.search_tools import DEFAULT_MODEL
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.run_oidc import check_oidc, oidc_options
from mcpfleet.apps.operator.settings import Address, CannotStart, Settings
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.login import is_loopback
from mcpfleet.net.addresses import AddressRule
from mcpfleet.observability.logs import configure_logs
from mcpfleet.observability.traces import tracing
from mcpfleet.runtime.budget import DEFAULT_MEMORY_LIMIT, MIB
from mcpfleet.runtime.failure import Failure

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _address(text: str) -> Address:
    host, colon, port = text.strip().rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080")
    host = host.strip("[]")  # An empty host is every address, IPv4 and IPv6.
    if int(port):
        return Address(host, int(port))
    with socket.create_server(("127.0.0.1", 0)) as spare:  # Our own URL is needed before we listen.
        return Address(host, spare.getsockname()[1])


def _label(text: str) -> str:
    if not re.fullmatch(DNS_LABEL, text):
        raise ValueError(f"{text!r} is not a Kubernetes name: lower-case letters, digits and dashes")
    return text


def _url(text: str) -> str:
    url = URL(text.strip())
    if not (url.scheme and url.host):
        raise ValueError(f"{text!r} is not a URL, such as https://agents.example.com")
    return str(url).rstrip("/")


def _pod_template(text: str) -> dict[str, Any]:
    from mcpfleet.controller.workloads.pod import check_defaults

    if not isinstance(template := json.loads(text), dict):
        raise ValueError("it must be a JSON object")
    try:
        check_defaults(template)
    except Failure as failure:
        raise ValueError(failure.message) from None
    return template


def _many(*names: str, parse: Callable[[str], object], **settings: Any) -> Callable[..., Any]:
    """An option that may be repeated, or hold a list with commas."""

    def split(_context: object, _parameter: object, values: Sequence[str]) -> list[object]:
        items = " ".join(values).replace(",", " ").split()
        if values and not items:  # As from an unset shell variable; for --namespace it would mean all.
            raise click.BadParameter("it is empty")
        try:
            return [parse(item) for item in items]
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return option(*names, multiple=True, callback=split, **settings)


@click.command(context_settings={"show_default": True})
@option("--listen", type=_address, default="127.0.0.1:8080", metavar="HOST:PORT", help="Where agents call.")
@option(
    "--metrics-listen",
    type=_address,
    default="127.0.0.1:9090",
    metavar="HOST:PORT",
    help="Where /metrics, /healthz and /readyz are.",
)
@option("--local", is_flag=True, help="Run commands on this machine, and allow private addresses.")
@option("--kubeconfig", metavar="FILE", help="In place of KUBECONFIG or the Pod's account.")
@option("--context", help="In place of the kubeconfig's current context.")
@_many("--namespace", "-n", parse=_label, metavar="NAME", help="Serve only these namespaces.")
@option("--store-namespace", type=_label, default=STORE_NAMESPACE, metavar="NAME", help="The store's own.")
@option("--name", type=_label, metavar="NAME", help="Names the Leases and the key that replicas share.")
@option("--endpoint", type=_url, metavar="URL", help="The gateway's URL as agents know it, for the status.")
@option("--peer-host", metavar="IP", help="Where other replicas reach this one.")
@option(
    "--address-default",
    type=click.Choice(["Allow", "Deny"]),
    default="Allow",
    help="For a public address that no rule matches.",
)
@_many("--allow-address", parse=AddressRule.parse, metavar="RULE", help="[NAMESPACE=]RANGE or HOST to allow.")
@_many("--deny-address", parse=AddressRule.parse, metavar="RULE", help="[NAMESPACE=]RANGE or HOST to deny.")
@_many("--cluster-range", parse=ip_network, metavar="RANGE", help="Public addresses used inside the cluster.")
@_many("--allow-origin", parse=_url, metavar="URL", help="A browser Origin to accept, besides loopback.")
@_many("--info-label", parse=str, metavar="KEY", help="A resource label for mcpfleet_service_info.")
@option("--tls-cert", type=_FILE, help="Serve TLS with this PEM chain, read again when it changes.")
@option("--tls-key", type=_FILE, help="Its key.")
@oidc_options
@option("--audit/--no-audit", default=True, help="One JSON line on stdout for each call or refusal.")
@option(
    "--access-ttl",
    type=click.FloatRange(0.5, 300),
    default=10,
    metavar="SECONDS",
    help="How long a token or grant is trusted before it is checked again.",
)
@option(
    "--search-model",
    metavar="NAME|FOLDER",
    default=DEFAULT_MODEL,
    help="The embedding model for tool search. Empty: words alone.",
)
@option(
    "--memory-limit",
    type=click.IntRange(64 * MIB),
    default=DEFAULT_MEMORY_LIMIT,
    metavar="BYTES",
    help="The container's memory limit. Namespaces share half of it.",
)
@option(
    "--drain-delay",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="How long to take new calls after SIGTERM.  [default: 5 in a Pod, else 0]",
)
@option(
    "--drain-timeout",
    type=click.FloatRange(0),
    default=60,
    metavar="SECONDS",
    help="How long calls in flight then have to finish.",
)
@option(
    "--image",
    default=f"localhost/mcpfleet:{__version__}",
    help="This operator's image, which runs the bridge in servers' Pods.",
)
@option("--runner-image", help="The image for a command that names none.")
@option(
    "--image-pull-policy",
    type=click.Choice(["IfNotPresent", "Always", "Never"]),
    default="IfNotPresent",
    help="For those two images.",
)
@option("--pod-template", type=_pod_template, metavar="JSON", help="Laid under every server's podTemplate.")
@option("--openshift", is_flag=True, help="Leave the user and group ids of servers' Pods to OpenShift.")
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
)
@option(
    "--log-format",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    help="auto is text on a terminal.",
)
def run_command(log_level: str, log_format: str, **options: Any) -> None:
    """Run the operator and its gateway."""
    settings = Settings(**options)
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise click.UsageError("--tls-cert and --tls-key go together.")
    check_oidc(settings)
    service_address = os.environ.get("KUBERNETES_SERVICE_HOST", "")
    for rule in settings.deny_address:
        if not settings.local and rule.covers_own_servers(service_address):
            raise click.UsageError(
                f"--deny-address {rule.pattern} covers the cluster's Services, so no server's Pod could be "
                "reached. To allow only listed hosts, remove it and use --address-default Deny."
            )
    configure_logs(log_level, log_format)
    with ExitStack() as stack:
        try:
            tracer = stack.enter_context(tracing())
            kube = Kube(settings.kubeconfig, settings.context)
        except (KubeError, ValueError) as error:
            raise click.ClickException(str(error)) from error
        remote = kube.login.proxy or not is_loopback(kube.login.server)
        if settings.local and remote and not settings.namespace:
            raise click.ClickException(
                f"With --local, whoever can write an McpService at {kube.login.server} could run commands "
                "on this machine. Confine it to namespaces that you trust, with --namespace."
            )
        allow_many_sockets()

        # Imported last: they take seconds, and a wrong option should not wait for that.
        import uvloop

        from mcpfleet.apps.operator.operator import Operator

        configure_logs(log_level, log_format)  # fastmcp sets up its own logging on import.
        try:
            uvloop.run(Operator(settings, kube, tracer).run())
        except CannotStart as error:
            raise click.ClickException(str(error)) from error


def allow_many_sockets() -> None:
    """Each service holds a socket or two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):  # macOS may refuse the first.
        with suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            return resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
    return None
