"""The REST view of McpServiceClasses. They are cluster-scoped, so no RoleBinding lets anyone read them."""

from typing import Any

from mcpfleet.api.redact import redacted
from mcpfleet.gateway.ports import Access, ClassLister, forbidden
from mcpfleet.gateway.rest.routes import AGENT, RestRequest, RestRoute


class ClassView:
    """Whoever may list a namespace's services may see the classes."""

    def __init__(self, access: Access, classes: ClassLister) -> None:
        self._access = access
        self._classes = classes
        self.routes: list[RestRoute] = [("GET", f"{AGENT}/classes", self._list)]

    async def _list(self, request: RestRequest, namespace: str) -> tuple[Any, str]:
        if await self._access.permitted(request.caller, "list", namespace, frozenset()) is not None:
            raise forbidden(request.caller, "list", namespace)
        shown = []
        for manifest in await self._classes():
            template = redacted({"spec": manifest["spec"].get("template", {})})["spec"]
            shown.append(manifest | {"spec": manifest["spec"] | {"template": template}})
        return shown, f"{len(shown)} {'class' if len(shown) == 1 else 'classes'}"
