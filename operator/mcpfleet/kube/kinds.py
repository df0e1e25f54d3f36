"""The kinds of object that mcpfleet touches, and their paths."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from mcpfleet.api import names

Object = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """The namespace "" stands for a cluster-scoped kind, or for every namespace."""
        scope = ("namespaces", namespace) if namespace else ()
        parts = [quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part]
        return "/".join(["/apis" if "/" in self.api_version else "/api", self.api_version, *parts])

    def typed(self, body: Object) -> Object:
        return {"apiVersion": self.api_version, "kind": self.kind} | body


def key_of(body: Object) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def version_of(body: Object) -> int:
    return int(body["metadata"]["resourceVersion"])


def created_at(body: Object) -> float:
    return datetime.fromisoformat(body["metadata"]["creationTimestamp"]).timestamp()


MCP_SERVICE = Kind(names.API_VERSION, names.KIND, names.PLURAL)
MCP_SERVICE_CLASS = Kind(names.API_VERSION, names.CLASS_KIND, "mcpserviceclasses")
MCP_APPROVAL = Kind(names.API_VERSION, names.APPROVAL_KIND, "mcpapprovals")
MCP_LOGIN = Kind(names.API_VERSION, names.LOGIN_KIND, "mcplogins")
MCP_TOKEN = Kind(names.API_VERSION, names.TOKEN_KIND, "mcptokens")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
POD = Kind("v1", "Pod", "pods")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
ROLE = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
CLUSTER_ROLE = Kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")
TOKEN_REVIEW = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
SELF_REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_ADMISSION = "admissionregistration.k8s.io/v1"
ADMISSION_POLICY = Kind(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
ADMISSION_BINDING = Kind(_ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
