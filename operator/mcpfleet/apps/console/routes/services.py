"""Routes that show, add, edit and act on a service."""

import hmac
import secrets
from collections.abc import Awaitable
from contextlib import suppress

import msgspec
from aiohttp import web

from mcpfleet.api.info import Json
from mcpfleet.api.names import STORE_AGENT
from mcpfleet.apps.console import views
from mcpfleet.apps.console.editing import apply_form, holds_credential
from mcpfleet.apps.console.form import Form, Row, spelled, to_form
from mcpfleet.apps.console.merging import merge
from mcpfleet.apps.console.routes.base import CLIENT, SERVICE, answer, body_of, target
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.credentials import Secrets, is_owned, references, secrets_read_by

routes = web.RouteTableDef()

# With a key, a fingerprint is of no use for guessing a value.
_FINGERPRINT_KEY = secrets.token_bytes(32)


class _NewService(Form, kw_only=True):
    agent: str
    name: str


class _Change(msgspec.Struct):
    base: Form
    """The form as it was opened."""
    form: Form


@routes.post("/api/services")
async def create(request: web.Request) -> web.Response:
    client, new = request.app[CLIENT], await body_of(request, _NewService)
    spec, credentials = apply_form({}, _with_owners_namespace(client, new))
    where = new.agent.strip(), new.name.strip()
    return await added(client, client.save(*where, spec, credentials, create_only=True))


async def added(client: FleetClient, creation: Awaitable[Object]) -> web.Response:
    """The new service's row. A name that is taken is a fault of the name's field."""
    try:
        saved = await creation
    except errors.ConflictError as error:
        raise errors.InvalidError(str(error), {"metadata.name": str(error)}) from None
    return answer(views.row(client.info(saved)) | {"warnings": saved["warnings"]})


@routes.post("/api/credential")
async def looks_like_credential(request: web.Request) -> web.Response:
    row = await body_of(request, Row)
    return answer(holds_credential({"env": [{"name": row.name or "VALUE", "value": spelled(row.value)}]}))


@routes.get(SERVICE)
async def show(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    resource = await client.manifests.one(namespace, name)
    return answer(views.detail(client.info(resource), resource))


@routes.get(f"{SERVICE}/form")
async def show_form(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    resource = await client.stored(namespace, name)
    return answer(views.detail(client.info(resource), resource) | {"form": await _form_of(client, resource)})


@routes.get(f"{SERVICE}/secrets")
async def show_secrets(request: web.Request) -> web.Response:
    """For each Secret that the service reads: whether it is the service's own, and who else reads it."""
    client, namespace, name = target(request)
    resource, readers = await client.stored(namespace, name), {}
    with suppress(errors.ForbiddenError), client.cluster.api() as kube:
        readers = await Secrets(kube, namespace).readers(resource)
    found = await _secrets_of(client, resource)
    return answer(
        {
            secret: {
                "own": secret in found and is_owned(found[secret], resource),
                "readers": [client.info(other).name for other in readers.get(secret, [])],
            }
            for secret in sorted(secrets_read_by(resource["spec"]))
        }
    )


@routes.put(SERVICE)
async def edit(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    change, resource = await body_of(request, _Change), await client.stored(namespace, name)
    current = await _form_of(client, resource)
    merged = merge(change.base, _with_owners_namespace(client, change.form), current)
    if merged.overlaps:
        message = "Someone else changed the same settings after you opened this form."
        return answer({"message": message, "base": current, "merge": merged}, 409)
    spec, credentials = apply_form(resource["spec"], merged.mine)
    saved = await client.save(
        namespace, name, spec, credentials, generation=resource["metadata"]["generation"]
    )
    return answer(views.row(client.info(saved)) | {"warnings": saved["warnings"]})


@routes.post(SERVICE + "/{action:check|remove}")
async def act(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    return answer(await getattr(client, request.match_info["action"])(namespace, name))


@routes.post(SERVICE + "/{action:resume|suspend|restart|refresh}")
async def ask_operator(request: web.Request) -> web.StreamResponse:
    """Answers with the service as it is afterwards, so that the page claims only what that shows."""
    client, namespace, name = target(request)
    await getattr(client, request.match_info["action"])(namespace, name)
    return await show(request)


@routes.get(f"{SERVICE}/events")
async def events(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    return answer([*map(views.event, await client.resources.events(await client.stored(namespace, name)))])


def _with_owners_namespace(client: FleetClient, form: Form) -> Form:
    """The store's agent is the one whose namespace does not follow from its name."""
    if form.fields.get("serviceRef.namespace", "").strip() == STORE_AGENT:
        form.fields["serviceRef.namespace"] = client.store_namespace
    return form


async def _secrets_of(client: FleetClient, resource: Object) -> dict[str, Json]:
    with client.cluster.api() as kube:
        return await Secrets(kube, resource["metadata"]["namespace"]).read(secrets_read_by(resource["spec"]))


async def _form_of(client: FleetClient, resource: Object) -> Form:
    found, fingerprints = await _secrets_of(client, resource), {}
    for variable, ref in references(resource["spec"]).items():
        value = found.get(ref["name"], {}).get("data", {}).get(ref["key"], "")
        fingerprints[variable] = hmac.digest(_FINGERPRINT_KEY, value.encode(), "sha256").hex()[:16]
    return to_form(resource["spec"], fingerprints)
