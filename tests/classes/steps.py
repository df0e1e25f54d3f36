from mcpfleet.api.names import API_VERSION, CLASS_KIND
from mcpfleet.kube.kinds import MCP_SERVICE_CLASS


def put_class(cluster, name, template, variables=(), **fields):
    spec = {"template": template, "variables": list(variables)} | fields
    manifest = {"apiVersion": API_VERSION, "kind": CLASS_KIND, "metadata": {"name": name}, "spec": spec}
    path, headers = MCP_SERVICE_CLASS.path("", name), {"Content-Type": "application/apply-patch+yaml"}
    return cluster.request("PATCH", path, manifest, params={"fieldManager": "tests"}, headers=headers)


def delete_class(cluster, name):
    cluster.http.delete(MCP_SERVICE_CLASS.path("", name))
