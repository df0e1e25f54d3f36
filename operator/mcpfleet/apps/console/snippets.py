"""What to paste so that an agent reaches its tools."""

import json
import shutil
import sysconfig
from contextlib import suppress

from mcpfleet.api.info import Json
from mcpfleet.api.names import AUDIENCE, GROUP, PLURAL, STORE_NAMESPACE, mcp_path
from mcpfleet.configs.manifests import to_yaml
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._token_file import PROJECTED_TOKEN
from mcpfleet.sdk.errors import McpFleetError

_RBAC = "rbac.authorization.k8s.io"
_SDK = """\
from mcpfleet import MCPStore

store = MCPStore.setup_store({options})
agent = store.for_agent({agent})
for tool in agent.list_tools():
    print(tool.name, tool.description)
"""


async def snippets(client: FleetClient, agent: str) -> Json:
    namespace = client.namespace_of(agent)
    gateway = None
    client.gateway.forget(namespace)  # It may have moved since it was last found.
    with suppress(McpFleetError):  # An agent with no services has no endpoint yet.
        gateway = await client.gateway.endpoint(namespace, patience=0)
    options = {"url": client.url} if client.url and client.tokens.signed_in else client.cluster.options
    args = ["connect", "-n", namespace, *(word for name in options for word in (f"--{name}", options[name]))]
    if client.store_namespace != STORE_NAMESPACE:
        options["store_namespace"] = client.store_namespace
    keywords = ", ".join(f"{name}={_literal(value)}" for name, value in options.items())
    # A desktop client does not have the PATH of the user's shell.
    command = shutil.which("mcpfleet", path=sysconfig.get_path("scripts")) or "mcpfleet"
    return {
        "namespace": namespace,
        "endpoint": gateway and gateway + mcp_path(namespace),
        "pod": to_yaml(_pod(namespace, gateway or "GATEWAY_URL")),
        "sdk": _SDK.format(options=keywords, agent=_literal(agent)),
        "desktop": json.dumps(
            {"mcpServers": {agent: {"command": command, "args": args}}}, indent=2, ensure_ascii=False
        ),
    }


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _pod(namespace: str, gateway: str) -> list[Json]:
    named = {"name": "agent", "namespace": namespace}
    container = {
        "name": "agent",
        "image": "YOUR_AGENT_IMAGE",
        "env": [{"name": "MCPFLEET_URL", "value": gateway}],
        "volumeMounts": [
            {"name": "mcpfleet", "mountPath": PROJECTED_TOKEN.parent.as_posix(), "readOnly": True}
        ],
    }
    token = {"serviceAccountToken": {"audience": AUDIENCE, "path": PROJECTED_TOKEN.name}}
    volume = {"name": "mcpfleet", "projected": {"sources": [token]}}
    rule = {"apiGroups": [GROUP], "resources": [f"{PLURAL}/call"], "verbs": ["create"]}
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": "agent"},
        "subjects": [{"kind": "ServiceAccount"} | named],
    }
    pod = {"serviceAccountName": "agent", "containers": [container], "volumes": [volume]}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": named},
        {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": named, "rules": [rule]},
        {"apiVersion": f"{_RBAC}/v1", "kind": "RoleBinding", "metadata": named} | binding,
        {"apiVersion": "v1", "kind": "Pod", "metadata": named, "spec": pod},
    ]
