"""`mcpfleet login` and `mcpfleet logout`."""

import asyncio
import threading
import webbrowser
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlencode

import click

from mcpfleet.api.info import Json
from mcpfleet.api.names import to_label
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import note, one_line, plain, state_text
from mcpfleet.apps.cli.session import Duration, client_command, complete_service
from mcpfleet.auth.oauth import tokens
from mcpfleet.auth.oauth.consent import begin_login, finish_login
from mcpfleet.auth.oauth.login_secret import StoredLogin, empty_secret, require_made_for, with_login
from mcpfleet.auth.oauth.loopback import LoopbackRedirect, loopback_redirect
from mcpfleet.auth.oauth.web import Web
from mcpfleet.controller.inputs import Inputs, references
from mcpfleet.controller.resource import UnusableSpec
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import SECRET, Object
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.errors import McpFleetError
from mcpfleet.upstream.targets import HttpTarget

CONNECT_SECONDS = 60
_WRITE_ATTEMPTS = 5
_ANSWER_FIELDS = ("code", "state", "iss", "error", "error_description")


class _BrowserOptions(NamedTuple):
    """How the person's browser is used."""

    host: str
    port: int
    opens_browser: bool
    timeout: float

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[LoopbackRedirect]:
        try:
            async with asyncio.timeout(self.timeout), loopback_redirect(self.host, self.port) as redirect:
                yield redirect
        except TimeoutError:
            raise Failure(
                "Timeout", f"Nobody consented within {self.timeout:g}s. Nothing was changed."
            ) from None

    def visit(self, url: str, effect: str) -> None:
        note(f"{effect} To allow that, open:\n\n  {one_line(url)}\n")
        if self.opens_browser:  # In a thread, since a text-mode browser returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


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
    """Log in to a service's server in the browser.

    With auth.login.perCaller the login is yours alone. Without it, whoever may call the service acts as you.
    """
    if client_secret and not client_id:
        raise click.UsageError("--client-secret needs --client-id.")
    consent = _BrowserOptions(redirect_host, port, browser, timeout)
    try:
        if service := await _with_shared_login(client, namespace, name):
            registered = tokens.Client(id=client_id, secret=client_secret) if client_id else None
            return await _log_in_for_all(client, service, registered, scopes, consent)
        if client_id:
            raise click.UsageError("A personal login takes its client from auth.login.secretName.")
        return await _log_in_personally(client, namespace, name, scopes, consent)
    except Failure as failure:
        raise click.ClickException(plain(failure.message)) from None


@client_command("logout")
@click.argument("name", shell_complete=complete_service)
async def logout_command(client: FleetClient, namespace: str, name: str) -> None:
    """Remove your own login to a service, or the one that all its callers share."""
    if not (service := await _with_shared_login(client, namespace, name)):
        removed = (await _ask_gateway(client, namespace, name, "logout"))["removed"]
        return click.echo(
            f"You {'are now logged out of' if removed else 'had no login to'} {one_line(name)}."
        )
    metadata, auth = service["metadata"], McpServiceSpec.model_validate(service["spec"]).auth
    assert auth
    where = metadata["namespace"], auth.secret_name(metadata["name"])
    with client.cluster.api() as kube:
        try:
            require_made_for(await kube.find(SECRET, *where), metadata["name"])
        except Failure as failure:
            raise click.ClickException(plain(failure.message)) from None
        removed = await kube.delete(SECRET, *where)
    return click.echo(
        f"{one_line(name)} {'is now logged out for all its callers' if removed else 'had no login'}."
    )


async def _with_shared_login(client: FleetClient, namespace: str, name: str) -> Object | None:
    """The service, if its callers share one login. Otherwise the gateway decides, and needs no kubeconfig."""
    with suppress(McpFleetError):
        service = await client.classes.applied_to(await client.stored(namespace, name))
        spec = McpServiceSpec.model_validate(service["spec"])
        if spec.auth and spec.auth.login:
            return None if spec.personal_logins else service
        if spec.url or spec.command or spec.image:
            raise click.ClickException(
                f"{one_line(name)} takes no login. Add `auth: {{login: {{}}}}` to its spec."
            )
    return None


async def _ask_gateway(client: FleetClient, agent: str, name: str, action: str, **query: str) -> Json:
    namespace = client.namespace_of(agent)
    path = f"/agents/{namespace}/services/{to_label(name)}/{action}?{urlencode(query)}"
    answer: Json = await client.gateway.rest(namespace, "POST", path, timeout=None)
    return answer


async def _log_in_personally(
    client: FleetClient, namespace: str, name: str, scopes: Sequence[str], consent: _BrowserOptions
) -> None:
    """The gateway exchanges the code, so the tokens never reach this machine."""
    async with consent.listening() as redirect:
        begun = await _ask_gateway(
            client, namespace, name, "login", redirect_uri=redirect.uri, scope=" ".join(scopes)
        )
        effect = f"Calls to {name} by {begun['caller']} will carry your own token to {begun['server']}."
        consent.visit(begun["authorization_url"], one_line(effect))
        answer = await redirect.answer_to(begun["authorization_url"])
    fields = {key: answer[key] for key in _ANSWER_FIELDS if key in answer}
    done = await _ask_gateway(client, namespace, name, "login/complete", ticket=begun["ticket"], **fields)
    click.echo(one_line(f"{done['caller']} is logged in to {name}."))


async def _log_in_for_all(
    client: FleetClient,
    service: Object,
    registered: tokens.Client | None,
    scopes: Sequence[str],
    consent: _BrowserOptions,
) -> None:
    spec = McpServiceSpec.model_validate(service["spec"])
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    assert spec.auth and spec.auth.login
    secret_name = spec.auth.secret_name(name)
    with client.cluster.api() as kube:
        await _store(kube, service, secret_name, None)
        web = Web(AddressPolicy(local=True), await _target(kube, spec, namespace, name))
        async with consent.listening() as redirect:
            url, pending = await begin_login(web, spec.auth.login, registered, redirect.uri, scopes)
            consent.visit(url, f"Whoever may call {name} will act as you.")
            login = await finish_login(web, pending, await redirect.answer_to(url))
        await _store(kube, service, secret_name, login)

    note(f"The login is stored in the Secret {secret_name}.")
    if not login.token.refresh:
        note("The issuer gave no refresh token, so you will have to log in again when this one expires.")
    info = await client.get_service(namespace, name)
    if info.status != "disconnected":
        info = await client.wait(namespace, name, CONNECT_SECONDS)
    click.echo(f"{name} is {state_text(info.status)}")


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
