"""An agent's recent calls, and a server's log."""

from collections.abc import Callable
from urllib.parse import urlencode

from mcpfleet.api.calls import MOST_ITEMS, USUAL_CALLS, USUAL_LINES
from mcpfleet.api.info import Json
from mcpfleet.api.names import to_label
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.gateway import GatewayClient
from mcpfleet.sdk._client.manifests import Manifests
from mcpfleet.sdk._client.pod_logs import pods_of, read_pods

_SECONDS = 10


class ActivityClient:
    def __init__(
        self,
        cluster: Cluster,
        gateway: GatewayClient,
        manifests: Manifests,
        namespace_of: Callable[[str], str],
    ) -> None:
        self._cluster = cluster
        self._gateway = gateway
        self._manifests = manifests
        self._namespace_of = namespace_of

    async def calls(
        self,
        agent: str,
        name: str | None = None,
        *,
        slow: bool = False,
        failed: bool = False,
        limit: int = USUAL_CALLS,
    ) -> Json:
        """`calls`, oldest first, with their `summary` and the number of `missingReplicas`."""
        return await self._view(
            self._namespace_of(agent), name, "calls", slow=slow, failed=failed, limit=limit
        )

    async def logs(
        self,
        agent: str,
        name: str,
        *,
        previous: bool = False,
        tail: int = USUAL_LINES,
        cursor: Json | None = None,
    ) -> Json:
        """The `lines`, their `source`, a `note` on why there are none, and a `cursor` to read on from."""
        if not 0 <= tail <= MOST_ITEMS:
            raise errors.InvalidError(f"The number of lines is from 0 to {MOST_ITEMS}.")
        namespace, cursor = self._namespace_of(agent), cursor or {}
        manifest = await self._manifests.one(namespace, name)
        status = manifest.get("status", {})
        config = manifest["spec"] | status.get("stateMetadata", {}).get("serviceConfig", {})
        if "serviceRef" in manifest["spec"]:
            raise errors.InvalidError(f"{name} is borrowed, and its server's log is only for its owner.")
        if not (config.get("command") or config.get("image")):
            if "className" in config and not status.get("transport"):
                raise errors.InvalidError(f"mcpfleet runs no server for {name}. See `mcpfleet get {name}`.")
            raise errors.InvalidError(
                f"{name} is reached at a URL, so its log is wherever its server runs."
                f" `mcpfleet calls {name}` shows how its calls went."
            )
        empty: Json = {"lines": [], "source": "", "cursor": cursor}
        if status.get("reason") == "ScaledToZero":
            return empty | {"note": f"{name} is scaled to zero, so it has no log. A call starts it again."}

        obstacle: errors.McpFleetError | None = None
        try:
            with self._cluster.api() as kube:
                pods = await pods_of(kube, namespace, to_label(name))
        except (errors.ForbiddenError, errors.UnavailableError) as error:
            pods, obstacle = [], error
        if pods:
            with self._cluster.api() as kube:
                return await read_pods(kube, pods, previous, tail, cursor)
        try:
            after = cursor.get("", 0)
            local = await self._view(namespace, name, "logs", previous=previous, tail=tail, after=after)
        except errors.RpcError:  # The gateway runs no process for it.
            if obstacle:
                raise type(obstacle)(
                    f"A Pod's log is read with your own Kubernetes rights. {obstacle}"
                ) from None
            why = status.get("reason", "not started")
            return empty | {"note": f"{name} has no Pod or process now ({why}). See `mcpfleet get {name}`."}
        except errors.ForbiddenError as error:
            cause = f"Cannot look for its Pod: {obstacle}" if obstacle else f"{name} has no Pod now."
            raise errors.ForbiddenError(f"{cause}\nCannot look for a local process: {error}") from None
        return local | {"source": "local process", "cursor": {"": local["cursor"]}}

    async def _view(self, namespace: str, name: str | None, view: str, **query: object) -> Json:
        path = f"/agents/{namespace}" + (f"/services/{to_label(name)}" if name else "")
        path += f"/{view}?{urlencode(query).lower()}"
        data: Json = await self._gateway.rest(namespace, "GET", path, _SECONDS)
        return data
