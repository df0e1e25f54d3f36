"""`mcpfleet login`."""

import asyncio
import threading
import webbrowser

import click

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import note, one_line, plain, state_text
from mcpfleet.apps.cli.session import Duration, client_command, complete_service
from mcpfleet.auth.oauth import tokens
from mcpfleet.auth.oauth.consent import begin_login, finish_login
from mcpfleet.auth.oauth.login_secret import StoredLogin, empty_secret, require_made_for, with_login
from mcpfleet.auth.oauth.loopback import loopback_redirect
from mcpfleet.auth.oauth.web import Web
from mcpfleet.controller.inputs import Inputs, references
from mcpfleet.controller.resource import UnusableSpec
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import SECRET, Object
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.upstream.targets import HttpTarget

CONNECT_SECONDS = 60
_WRITE_ATTEMPTS = 5


async def _target(kube: Kube, spec: McpServiceSpec, namespace: str, name: str) -> HttpTarget:
    """The server as the operator reaches it, with variables expanded by the user's own rights."""
    wanted = set(references(spec, name, []))
    inputs = Inputs(spec, {(kind, it): await kube.find(kind, namespace, it) for kind, it in wanted})
    try:
        inputs.read_variables()
        return HttpTarget(inputs.url(), namespace, inputs.headers(), tls=inputs.tls())
    except UnusableSpec as error:
        raise Failure(error.blocked.reason, error.blocked.message) from None


async def _store(kube: Kube, service: Object, secret_name: str, login: StoredLogin | None) -> None:
    """With no `login` it is a dry run, so that nobody consents only to find that they may not write."""
    namespace = service["metadata"]["namespace"]
    for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
        old = await kube.find(SECRET, namespace, secret_name)
        require_made_for(old, service["metadata"]["name"])
        secret = old or empty_secret(secret_name, service)
        try:
            await kube.request(
                "PUT" if old else "POST",
                SECRET.path(namespace, secret_name if old else ""),
                with_login(secret, login) if login else secret,
                query={"dryRun": "" if login else "All"},
            )
            return
        except KubeError as error:
            if error.code != 409 or not attempts_left:  # 409: the leader has refreshed the former login.
                raise


@client_command("login")
@click.argument("name", shell_complete=complete_service)
@option("--client-id", help="A client that you registered. Default: register one.")
@option("--client-secret", help="Its secret, if it has one.")
@click.option("--scope", "scopes", multiple=True, help="One more scope to ask for. It may be repeated.")
@option(
    "--redirect-host",
    type=click.Choice(["127.0.0.1", "localhost"]),
    default="127.0.0.1",
    help="The host in the redirect URI.",
)
@option("--port", type=click.IntRange(0, 65535), default=0, help="Of the redirect URI. Default: a free one.")
@option("--browser/--no-browser", default=True, help="Open the link, or only print it.")
@option("--timeout", type=Duration(), default="5m", show_default=True, help="How long to wait for consent.")
async def login_command(
    client: FleetClient,
    namespace: str,
    name: str,
    client_id: str | None,
    client_secret: str | None,
    scopes: tuple[str, ...],
    redirect_host: str,
    port: int,
    browser: bool,
    timeout: float,
) -> None:
    """Authorize a service in the browser. Whoever may call the service then acts as you."""
    if client_secret and not client_id:
        raise click.UsageError("--client-secret needs --client-id.")
    service = await client.stored(namespace, name)
    metadata, spec = service["metadata"], McpServiceSpec.model_validate(service["spec"])
    if not (spec.auth and spec.auth.login):
        raise click.ClickException(
            f"{one_line(name)} takes no login. Add `auth: {{login: {{}}}}` to its spec."
        )
    secret_name = spec.auth.secret_name(metadata["name"])
    registered = tokens.Client(id=client_id, secret=client_secret) if client_id else None

    def visit(url: str) -> None:
        note(f"Whoever may call {name} will act as you. To allow that, open:\n\n  {one_line(url)}\n")
        if browser:  # In a thread, since a text-mode browser returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    try:
        with client.cluster.api() as kube:
            await _store(kube, service, secret_name, None)
            target = await _target(kube, spec, metadata["namespace"], metadata["name"])
            async with asyncio.timeout(timeout), loopback_redirect(redirect_host, port) as redirect:
                web = Web(AddressPolicy(local=True), target)
                url, pending = await begin_login(web, spec.auth.login, registered, redirect.uri, scopes)
                visit(url)
                login = await finish_login(web, pending, await redirect.answer_to(url))
            await _store(kube, service, secret_name, login)
    except Failure as failure:
        raise click.ClickException(plain(failure.message)) from None
    except TimeoutError:
        raise click.ClickException(f"Nobody consented within {timeout:g}s. Nothing was changed.") from None

    note(f"The login is stored in the Secret {secret_name}.")
    if not login.token.refresh:
        note("The issuer gave no refresh token, so you will have to log in again when this one expires.")
    info = await client.get_service(namespace, name)
    if info.status != "disconnected":
        info = await client.wait(namespace, name, CONNECT_SECONDS)
    click.echo(f"{one_line(name)} is {state_text(info.status)}")
