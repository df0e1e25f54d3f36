"""The actions on services and tools, shared by MCPStore, the CLI, the console and chat."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Self

import msgspec

from mcpfleet.api import names
from mcpfleet.api.info import Json, ServiceInfo, pins_of, service_info
from mcpfleet.api.names import State, to_label
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.activity import ActivityClient
from mcpfleet.sdk._client.classes import ClassClient, service_of
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.gateway import GatewayClient, base_url
from mcpfleet.sdk._client.manifests import Manifests
from mcpfleet.sdk._client.pins import approved_definitions, pin_patch, same_definition, unpin_patch
from mcpfleet.sdk._client.resources import Resources
from mcpfleet.sdk._client.sign_in import SignInTokens
from mcpfleet.sdk._client.tokens import GatewayTokens
from mcpfleet.sdk._client.tools import ToolClient
from mcpfleet.sdk.results import CheckResult, ToolInfo, ToolResult

WAIT_SECONDS = 120.0
_SETTLE_SECONDS = 30.0


class FleetClient:
    """Use it from one event loop. `agent` and `name` are ids as typed, or their Kubernetes names."""

    def __init__(
        self,
        kubeconfig: str | None = None,
        context: str | None = None,
        url: str | None = None,
        token: str | None = None,
        token_file: str | None = None,
        ca_file: str | None = None,
        store_namespace: str | None = None,
        environ: Mapping[str, str] = os.environ,
        may_prompt: bool = True,
    ) -> None:
        """Without `may_prompt`, it never opens a browser for company sign-in."""

        def setting(given: str | None, variable: str) -> str | None:
            return given or environ.get(f"MCPFLEET_{variable}") or None

        url = setting(url, "URL")
        self.store_namespace = setting(store_namespace, "STORE_NAMESPACE") or names.STORE_NAMESPACE
        self.cluster = Cluster(setting(kubeconfig, "KUBECONFIG"), setting(context, "CONTEXT"))
        token = token if token_file else setting(token, "TOKEN")
        token_file, self.ca_file = setting(token_file, "TOKEN_FILE"), setting(ca_file, "CA_FILE")
        self.url = url and base_url(url)
        self._pasted = re.search(f"/agents/({names.DNS_LABEL})/", url or "")
        self.tokens: GatewayTokens
        if self.url and not (
            token or token_file or setting(kubeconfig, "KUBECONFIG") or setting(context, "CONTEXT")
        ):
            self.tokens = SignInTokens(self.cluster, self.url, self.ca_file, may_prompt)
        else:
            self.tokens = GatewayTokens(self.cluster, token, token_file)
        self.gateway = GatewayClient(self.cluster, self.tokens, url, self.ca_file)
        self.resources = Resources(self.cluster)
        self.manifests = Manifests(self.resources, self.gateway, self.tokens)
        self.classes = ClassClient(self.cluster, self.gateway)
        self.activity = ActivityClient(self.cluster, self.gateway, self.manifests, self.namespace_of)
        self._tools = ToolClient(self.gateway)
        if not url:  # Nothing works without a cluster then, so a bad kubeconfig is reported at once.
            self.namespace = self.cluster.kube.namespace

    @cached_property
    def namespace(self) -> str:
        """The default agent. A person who has only an endpoint's URL means that endpoint's."""
        if self._pasted and (self.tokens.signed_in or not self.cluster.configured):
            return self._pasted[1]
        return self.cluster.kube.namespace if self.cluster.configured else "default"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.gateway.close()
        await self.cluster.close()

    def namespace_of(self, agent: str) -> str:
        if not agent:
            raise errors.InvalidError("An agent's id cannot be empty.")
        return self.store_namespace if agent == names.STORE_AGENT else to_label(agent)

    def info(self, manifest: Object, store_view: bool = False) -> ServiceInfo:
        return service_info(manifest, store_view=store_view, store_namespace=self.store_namespace)

    async def list_manifests(self, agent: str | None) -> list[Object]:
        """Those of one agent, or with None those of every namespace that the user may read."""
        if agent is None:
            return await self.manifests.everywhere([self.store_namespace, self.namespace])
        return await self.manifests.within(self.namespace_of(agent))

    async def watch(self, agent: str | None) -> AsyncIterator[tuple[str, Any]]:
        """As `Resources.watch`. Those who have only the gateway get a SYNC every few seconds."""
        namespace = agent and self.namespace_of(agent)
        try:
            async for event in self.resources.watch(namespace):
                yield event
        except (errors.ForbiddenError, errors.UnavailableError):
            if not await self.gateway_only(namespace or self.namespace):
                raise
        async for event in self.manifests.poll(namespace, self.namespace):
            yield event

    async def gateway_only(self, namespace: str) -> bool:
        """Whether the user has the gateway's URL, and no kubeconfig that belongs with it."""
        if self.url and not self.cluster.configured:
            return True
        with suppress(errors.McpFleetError):
            await self.tokens.prepare(namespace)
        return self.tokens.signed_in

    async def list_services(self, agent: str | None, store_view: bool = False) -> list[ServiceInfo]:
        return [self.info(manifest, store_view) for manifest in await self.list_manifests(agent)]

    async def get_service(self, agent: str, name: str) -> ServiceInfo:
        return self.info(await self.manifests.one(self.namespace_of(agent), name))

    async def stored(self, agent: str, name: str) -> Object:
        """The resource as the API server holds it."""
        return await self.manifests.stored(self.namespace_of(agent), name)

    async def list_tools(self, agent: str, service: str | None = None) -> list[ToolInfo]:
        try:
            return await self._tools.listed(self.namespace_of(agent), service and to_label(service))
        except errors.NotFoundError:  # An agent with nothing yet, or a service that has just been added.
            if service:
                await self.get_service(agent, service)
            return []

    async def search_tools(
        self, agent: str, query: str, limit: int, service: str | None = None
    ) -> list[ToolInfo]:
        """Best first."""
        where = self.namespace_of(agent), service and to_label(service)
        return await self._tools.listed(*where, "search", query=query, limit=str(limit))

    async def find_tool(self, agent: str, name: str, service: str | None = None) -> ToolInfo:
        """The tool that a call of `name` would run."""
        return await self._tools.find(self.namespace_of(agent), name, service and to_label(service))

    async def call_tool(
        self,
        agent: str,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        service: str | None = None,
        timeout: float | None = None,
    ) -> ToolResult:
        """With `service`, only that service's tools count."""
        within = service and to_label(service)
        return await self._tools.call(self.namespace_of(agent), name, _checked(arguments), within, timeout)

    async def call_listed(
        self, tool: ToolInfo, arguments: Mapping[str, Any] | None, timeout: float | None = None
    ) -> ToolResult:
        """At its service's own endpoint, so that no other service can answer once that one is gone."""
        values = _checked(arguments)
        return await self._tools.call_exactly(tool.namespace, tool.tool_name, values, tool.service, timeout)

    async def offered_tools(self, agent: str, name: str) -> list[Json]:
        """What the server offers now, pinned or not: each `definition` with its `digest`."""
        offered: list[Json] = await self._ask(agent, name, "GET", "tools")
        return offered

    async def check(self, agent: str, name: str) -> CheckResult:
        return msgspec.convert(await self._ask(agent, name, "POST", "check"), CheckResult)

    async def wait(
        self, agent: str, name: str, timeout: float = WAIT_SECONDS, states: Sequence[State] = ()
    ) -> ServiceInfo:
        """Until the latest spec is in one of `states`: by default, until it can be called."""

        def arrived(manifest: Object) -> bool:
            info = self.info(manifest)
            if states:
                return info.status in states and info.up_to_date
            # A stored status outlives its operator, so it is enough only for those who may not ask.
            return info.ready and info.up_to_date and (info.live or manifest["notLive"]["forbidden"])

        manifest = await self._poll(agent, name, arrived, timeout)
        info = self.info(manifest)
        if arrived(manifest):
            return info
        last_error = info.state_metadata.error_message
        outcome = f"is still {info.status} after {timeout:g}s"
        cause = f"{info.reason}: {last_error}" if last_error else info.reason
        if not info.conditions:
            cause = "no operator has picked it up. Is mcpfleet running?"
        elif info.ready and not states:
            outcome = f"cannot be called after {timeout:g}s"
            cause = "its latest change is not in effect." if info.live else manifest["notLive"]["message"]
        raise errors.WaitTimeoutError(f"{name} {outcome}: {cause}", last_error)

    async def save(
        self,
        agent: str,
        name: str,
        spec: Json,
        credentials: Mapping[str, str] | None = None,
        *,
        create_only: bool = False,
        generation: int | None = None,
        dry_run: bool = False,
    ) -> Object:
        """Creates a service or replaces its spec. `credentials` are variables whose values go into a Secret.

        With `generation` it is an edit, and a spec that has changed since is a conflict. Without, the
        pins stay: a program that adds its services at each start must not undo a review.
        """
        if not name:
            raise errors.InvalidError("A service's name cannot be empty.", {"metadata.name": "is required"})
        typed = {names.ORIGINAL_NAME: name, names.ORIGINAL_AGENT: agent}
        metadata = {
            "namespace": self.namespace_of(agent),
            "name": to_label(name),
            "annotations": {k: v for k, v in typed.items() if v not in (to_label(v), names.STORE_AGENT)},
        }
        return await self.resources.save(
            metadata, spec, credentials or {}, create_only=create_only, generation=generation, dry_run=dry_run
        )

    async def list_classes(self, agent: str) -> list[Object]:
        return await self.classes.all(self.namespace_of(agent))

    async def add_from_class(
        self,
        agent: str,
        class_name: str,
        name: str | None = None,
        values: Mapping[str, str] | None = None,
        secret_keys: Mapping[str, Json] | None = None,
        *,
        dry_run: bool = False,
    ) -> Object:
        """Creates a service of a class, and a Secret for the `values` of its secret variables.

        `secret_keys` gives variables a `name` and `key` in an existing Secret instead.
        """
        service_class = await self.classes.get(self.namespace_of(agent), class_name)
        service = service_of(service_class, values or {}, secret_keys or {})
        if faults := {it["name"]: it.get("description") or "is required" for it in service.missing}:
            needs = "; ".join(f"{variable} ({about})" for variable, about in faults.items())
            raise errors.InvalidError(
                f"The class {class_name} needs a value or a Secret for {needs}.", faults
            )
        name = name or class_name
        return await self.save(
            agent, name, service.spec, service.credentials, create_only=True, dry_run=dry_run
        )

    async def remove(self, agent: str, name: str) -> None:
        namespace = self.namespace_of(agent)
        # Asked first, since an agent's last service takes the gateway's address with it.
        live = "live" in await self.manifests.one(namespace, name)
        await self.resources.delete(namespace, to_label(name))
        for _ in range(40 if live else 0):
            try:
                await self.manifests.live(namespace, to_label(name))
            except errors.McpFleetError:
                return
            await asyncio.sleep(0.05)

    async def restart(self, agent: str, name: str) -> None:
        await self._request(agent, name, names.RESTARTED_AT)
        # Or else the next call could still reach the old process.
        await self._settle(agent, name, lambda info: info.up_to_date or not info.ready)

    async def refresh(self, agent: str, name: str) -> None:
        await self._request(agent, name, names.REFRESHED_AT)
        await self._settle(agent, name, lambda info: info.up_to_date)

    async def declare_tools(self, agent: str, name: str, tools: Sequence[Json] | None) -> None:
        """Serves these in place of the server's own list. None goes back to asking the server.

        A pinned tool stays approved as long as its definition says the same.
        """
        service = await self.stored(agent, name)
        approved = {}
        if pins_of(service["spec"]):
            approved = approved_definitions(service, await self._offered_if_any(agent, name))
        # A merge patch would drop each null within a definition, so the whole spec is saved.
        rules = (service["spec"].get("tools") or {}) | {"declared": tools}
        spec = service["spec"] | {"tools": {key: value for key, value in rules.items() if value is not None}}
        await self.save(agent, name, spec, generation=service["metadata"]["generation"])
        await self._settle(agent, name, lambda info: info.up_to_date and info.status != State.INITIALIZING)
        offered = await self._offered_if_any(agent, name) if approved else []
        same = [tool for tool in offered if same_definition(tool["definition"], approved.get(tool["name"]))]
        if any(tool["drifted"] for tool in same):
            await self.pin(agent, name, same)

    async def pin(self, agent: str, name: str, approve: Sequence[Json], withdraw: Sequence[str] = ()) -> None:
        """Approves these items of `offered_tools`, and withdraws the pins of the tools named."""
        patch_for = partial(pin_patch, approve=approve, withdraw=withdraw)
        await self.resources.update(self.namespace_of(agent), to_label(name), patch_for)
        await self._settle(agent, name, lambda info: info.up_to_date)

    async def unpin(self, agent: str, name: str) -> None:
        await self._patch(agent, name, unpin_patch())
        await self._settle(agent, name, lambda info: info.up_to_date)

    async def _offered_if_any(self, agent: str, name: str) -> list[Json]:
        with suppress(errors.McpFleetError):
            return await self.offered_tools(agent, name)
        return []

    async def suspend(self, agent: str, name: str) -> None:
        await self._patch(agent, name, {"metadata": {"annotations": {names.SUSPENDED: "true"}}})
        await self._settle(agent, name, lambda info: info.status in (State.DISCONNECTING, State.DISCONNECTED))

    async def resume(self, agent: str, name: str) -> None:
        resumed = {"metadata": {"annotations": {names.SUSPENDED: None}}, "spec": {"suspend": None}}
        await self._patch(agent, name, resumed)
        await self._settle(agent, name, lambda info: info.status != State.DISCONNECTED)

    async def _request(self, agent: str, name: str, annotation: str) -> None:
        service = await self._patch(agent, name, {"metadata": {"annotations": {annotation: _now()}}})
        if names.is_suspended(service["spec"].get("suspend", False), service["metadata"]["annotations"]):
            raise errors.InvalidError(f"{name} is suspended. Resume it, which also connects it afresh.")

    async def _patch(self, agent: str, name: str, merge_patch: Json) -> Object:
        namespace = self.namespace_of(agent)
        try:
            return await self.resources.patch(namespace, to_label(name), merge_patch)
        except errors.NotFoundError:
            raise await self.manifests.missing(namespace, name) from None

    async def _ask(self, agent: str, name: str, method: str, action: str) -> Any:
        namespace = self.namespace_of(agent)
        path = f"/agents/{namespace}/services/{to_label(name)}/{action}"
        try:
            return await self.gateway.rest(namespace, method, path, timeout=None)
        except errors.NotFoundError:
            # Either it has only just been created, or this says what there is instead.
            await self._poll(agent, name, lambda manifest: "live" in manifest, 5)
            return await self.gateway.rest(namespace, method, path, timeout=None)

    async def _settle(self, agent: str, name: str, done: Callable[[ServiceInfo], bool]) -> None:
        """Lets the gateway catch up with a change, so that the next read shows it."""
        with suppress(errors.McpFleetError):
            await self._poll(
                agent, name, lambda read: "live" not in read or done(self.info(read)), _SETTLE_SECONDS
            )

    async def _poll(self, agent: str, name: str, done: Callable[[Object], bool], timeout: float) -> Object:
        """The first reading that is `done`, or the last one."""
        clock = asyncio.get_running_loop().time
        started, namespace = clock(), self.namespace_of(agent)
        while not done(manifest := await self.manifests.one(namespace, name)) and clock() - started < timeout:
            await asyncio.sleep(min(0.5, 0.01 + (clock() - started) / 10))
        return manifest


def _checked(arguments: Mapping[str, Any] | None) -> Json:
    if not isinstance(arguments, Mapping | None):
        raise errors.InvalidError(f"A tool's arguments are a dict, not a {type(arguments).__name__}.")
    return dict(arguments or {})


def _now() -> str:
    return datetime.now(UTC).isoformat()
