"""A real API server, and namespaces in it."""

import os
import secrets
import ssl
import subprocess

import httpx2

from mcpfleet.api.names import API_VERSION, AUDIENCE, GROUP, KIND, PLURAL
from mcpfleet.apps.dev.binaries import control_plane_programs
from mcpfleet.apps.dev.control_plane import ControlPlane
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"
QUICK_PROBES = {"health": {"interval": "500ms"}}


class Cluster:
    def __init__(self, folder, plane=ControlPlane, crd=True):
        self.plane = plane(folder, control_plane_programs())
        self.plane.start()
        if crd:
            self.plane.install_crd()
            self.wait_for_crd()
        self.url = self.plane.url
        self.kubeconfig = self.plane.kubeconfig
        self.http = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.plane.token}"},
            verify=ssl.create_default_context(cafile=self.plane.certificate),
            trust_env=False,
            timeout=60,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.plane.stop()

    @property
    def env(self):
        """For a command that should use this cluster as its administrator, with kubectl on PATH."""
        path = f"{self.plane.programs}{os.pathsep}{os.environ['PATH']}"
        return os.environ | {"KUBECONFIG": str(self.kubeconfig), "PATH": path}

    def kubectl(self, *args, stdin="", check=True):
        result = subprocess.run(
            [*self.plane.kubectl_command, *map(str, args)], input=stdin, capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stderr
        return result

    def wait_for_crd(self):
        """The schema, which kubectl and Helm read, appears up to a second after the resource does."""
        eventually(lambda: self.kubectl("explain", PLURAL))

    def allows(self, subject, verb, namespace="", **attributes):
        """What RBAC says about services. It learns of a change a moment after that is stored."""
        asker = {"user": subject["name"]} if subject["kind"] == "User" else {"groups": [subject["name"]]}
        if subject["kind"] == "ServiceAccount":
            asker = {"user": f"system:serviceaccount:{subject['namespace']}:{subject['name']}"}
        right = {"group": GROUP, "resource": PLURAL, "verb": verb, "namespace": namespace} | attributes
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.request("POST", path, {"spec": asker | {"resourceAttributes": right}})["status"][
            "allowed"
        ]

    def bind(self, subject, role, namespace=""):
        """Gives a ClusterRole that may list services, in one namespace or in all."""
        kind = "RoleBinding" if namespace else "ClusterRoleBinding"
        metadata = {"name": subject["name"], "namespace": namespace}
        binding = {"subjects": [subject], "roleRef": {"kind": "ClusterRole", "name": role}}
        self.apply({"apiVersion": RBAC, "kind": kind, "metadata": metadata} | binding)
        eventually(lambda: self.allows(subject, "list", namespace))

    def request(self, method, path, body=None, **options):
        """The decoded reply to a request that must succeed. `http` is the bare client."""
        response = self.http.request(method, path, json=body, **options)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json()

    def apply(self, manifest):
        """Server-side apply of one object."""
        metadata = manifest["metadata"]
        path = _collection(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"))
        return self.request(
            "PATCH",
            f"{path}/{metadata['name']}",
            manifest,
            params={"fieldManager": "tests", "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
        )

    def namespace(self, name=None):
        name = name or f"test-{secrets.token_hex(4)}"
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return Namespace(self, name)


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.services_path = _collection(API_VERSION, KIND, name)

    def __str__(self):
        return self.name

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def put(self, api_version, kind, name, annotations=None, **fields):
        """Creates or replaces any namespaced object."""
        metadata = {"name": name, "namespace": self.name, "annotations": annotations or {}}
        return self.cluster.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields)

    def apply(self, name, spec, annotations=None):
        return self.put(API_VERSION, KIND, name, annotations, spec=spec)

    def secret(self, name, **values):
        return self.put("v1", "Secret", name, stringData=values)

    def get(self, name):
        return self.cluster.request("GET", f"{self.services_path}/{name}")

    def status(self, name):
        return self.get(name)["status"]

    def delete(self, name):
        self.cluster.request("DELETE", f"{self.services_path}/{name}")

    def clear(self):
        self.cluster.request("DELETE", self.services_path)

    def wait(self, name, state="healthy", reason=None, **options):
        """The status, once it has this state (and a condition with this reason) for the current spec."""

        def reached():
            service = self.get(name)
            status = service["status"]
            assert status["observedGeneration"] == service["metadata"]["generation"], status
            assert status.get("state") == state, status
            assert reason is None or reason in [each["reason"] for each in status["conditions"]], status
            return status

        return eventually(reached, **options)

    def grant(self, subject, services=None, call=True, read=True):
        """Rights here for an RBAC subject, on all services or the named ones. Returns the binding's name."""
        rule = {"apiGroups": [GROUP]} | ({"resourceNames": list(services)} if services else {})
        rules = [rule | {"resources": [f"{PLURAL}/call"], "verbs": ["create"]}] if call else []
        rules += [rule | {"resources": [PLURAL], "verbs": ["get", "list"]}] if read else []
        rules += [{"apiGroups": [GROUP], "resources": ["mcptokens"], "verbs": ["create"]}] if call else []
        name = f"grant-{secrets.token_hex(4)}"
        self.put(RBAC, "Role", name, rules=rules)
        self.put(RBAC, "RoleBinding", name, subjects=[subject], roleRef={"kind": "Role", "name": name})
        verb, subresource = ("create", "call") if call else ("get", "")
        right = {"subresource": subresource, "name": next(iter(services or ()), "")}
        eventually(lambda: self.cluster.allows(subject, verb, self.name, **right), interval=0.005)
        return name

    def lend(self, borrower, service):
        """Lets another namespace borrow a service. Returns the binding's name."""
        group = {"kind": "Group", "name": f"system:serviceaccounts:{borrower}"}
        rule = {"apiGroups": [GROUP], "resources": [f"{PLURAL}/borrow"], "verbs": ["create"]}
        name = f"lend-{secrets.token_hex(4)}"
        self.put(RBAC, "Role", name, rules=[rule | {"resourceNames": [service]}])
        self.put(RBAC, "RoleBinding", name, subjects=[group], roleRef={"kind": "Role", "name": name})
        right = {"subresource": "borrow", "name": service}
        eventually(lambda: self.cluster.allows(group, "create", self.name, **right), interval=0.005)
        return name

    def revoke(self, binding):
        self.cluster.request("DELETE", f"{_collection(RBAC, 'RoleBinding', self.name)}/{binding}")

    def account(self, name=None):
        """A ServiceAccount with no rights, as an RBAC subject."""
        name = name or f"agent-{secrets.token_hex(4)}"
        self.put("v1", "ServiceAccount", name)
        return {"kind": "ServiceAccount", "name": name, "namespace": self.name}

    def token(self, account, audience=AUDIENCE):
        """With no `audience`, a token for the API server itself."""
        path = f"{_collection('v1', 'ServiceAccount', self.name)}/{account['name']}/token"
        request = {"spec": {"audiences": [audience] if audience else [], "expirationSeconds": 86400}}
        return self.cluster.request("POST", path, request)["status"]["token"]

    def caller(self, services=None, **rights):
        """The token of a new account that may call and read all services here, or the named ones."""
        account = self.account()
        self.grant(account, services, **rights)
        return self.token(account)

    def kubeconfig(self, token=None):
        """A kubeconfig that defaults to this namespace, for the administrator or the holder of `token`."""
        path = self.cluster.plane.folder / f"kubeconfig-{secrets.token_hex(4)}"
        return self.cluster.plane.write_kubeconfig(path, self.name, token)


def _collection(api_version, kind, namespace):
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{kind.lower().removesuffix('y')}{'ies' if kind.endswith('y') else 's'}"
