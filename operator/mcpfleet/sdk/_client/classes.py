"""McpServiceClasses: listing them, storing one, and the spec of a new service of one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mcpfleet.api.expand import escape
from mcpfleet.api.info import Json
from mcpfleet.kube.kinds import MCP_SERVICE_CLASS, Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.gateway import GatewayClient


@dataclass(frozen=True)
class ClassService:
    """A new service of a class."""

    spec: Json
    credentials: dict[str, str] = field(repr=False)
    """The values that belong in a Secret, by variable. `spec` does not mention these variables."""
    missing: list[Json]
    """The required variables that were not given, as the class declares them."""


class ClassClient:
    def __init__(self, cluster: Cluster, gateway: GatewayClient) -> None:
        self._cluster = cluster
        self._gateway = gateway

    async def all(self, namespace: str) -> list[Object]:
        """From the API server, or else from the gateway, which goes by the user's rights in `namespace`."""
        if self._cluster.configured:
            try:
                with self._cluster.api() as kube:
                    return await kube.list(MCP_SERVICE_CLASS, "")
            except errors.ForbiddenError:
                pass
        return list(await self._gateway.rest(namespace, "GET", f"/agents/{namespace}/classes"))

    async def get(self, namespace: str, name: str) -> Object:
        known = {manifest["metadata"]["name"]: manifest for manifest in await self.all(namespace)}
        if name not in known:
            raise errors.not_found("class", name, known)
        return known[name]

    async def applied_to(self, service: Object) -> Object:
        """The service with the spec that its class gives it, if it has a class."""
        if not (name := service["spec"].get("className")):
            return service
        stored = await self.get(service["metadata"]["namespace"], name)
        # Imported late, since most commands need no pydantic.
        from mcpfleet.api.class_merge import WrongVariables, merged
        from mcpfleet.api.service_class import McpServiceClassSpec
        from mcpfleet.api.spec import McpServiceSpec

        own = McpServiceSpec.model_validate(service["spec"])
        try:
            return service | {
                "spec": merged(McpServiceClassSpec.model_validate(stored["spec"]), own).manifest()
            }
        except WrongVariables as error:
            raise errors.InvalidError(str(error)) from None

    async def apply(self, manifest: Object) -> Object:
        with self._cluster.api() as kube:
            return await kube.apply(MCP_SERVICE_CLASS, manifest)


def service_of(
    service_class: Object, values: Mapping[str, str], secret_keys: Mapping[str, Json]
) -> ClassService:
    """`values` are the variables' own texts, and `secret_keys` are secretKeyRefs to existing Secrets."""
    name = service_class["metadata"]["name"]
    declared = {variable["name"]: variable for variable in service_class["spec"].get("variables", ())}
    for variable in (*values, *secret_keys):
        if variable not in declared:
            fault = f"The class {name} has no variable {variable}. It has {', '.join(declared) or 'none'}."
            raise errors.InvalidError(fault, {"spec.env": fault})
        if variable in values and variable in secret_keys:
            fault = f"{variable} has both a value and a Secret. Give one."
            raise errors.InvalidError(fault, {"spec.env": fault})
    credentials = {key: value for key, value in values.items() if declared[key].get("secret", True)}
    env: list[Json] = [{"name": key, "valueFrom": {"secretKeyRef": ref}} for key, ref in secret_keys.items()]
    env += [{"name": key, "value": escape(value)} for key, value in values.items() if key not in credentials]
    given = {*values, *secret_keys}
    missing = [it for key, it in declared.items() if it.get("required") and key not in given]
    return ClassService({"className": name} | ({"env": env} if env else {}), credentials, missing)
