"""The API server's address and our credentials, from a kubeconfig or a Pod's ServiceAccount.

The `kubernetes` package loads both. It is slow to import, so that waits until there is something to load.
"""

import os
import ssl
import threading
import time
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import yaml

from mcpfleet.kube.errors import ConfigError, NoConfig

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REREAD_SECONDS = 60
_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The pure parser takes 3 ms a kilobyte.
_LOADING = threading.Lock()  # The package shares its temporary key files between threads.


@dataclass(frozen=True)
class ClusterLogin:
    server: str
    namespace: str
    """The context's namespace, or the Pod's."""
    context: str | None
    tls: ssl.SSLContext
    authorization: str | None = field(repr=False)
    stale_at: float
    """Unix time after which to read the credentials again."""
    tls_server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)

    @property
    def in_cluster(self) -> bool:
        return self.context is None

    def same_user(self, other: "ClusterLogin") -> bool:
        return self.authorization == other.authorization and self.tls is other.tls


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_login(kubeconfig: str | None = None, context: str | None = None) -> ClusterLogin:
    """Reads the files that kubectl would read. It blocks, since it may run a credential plugin."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    named = (Path(path).expanduser() for path in paths.split(os.pathsep))
    try:
        files = {path: yaml.load(path.read_bytes(), _YAML) or {} for path in named if path.is_file()}
        if any(config.get("contexts") for config in files.values()):
            with _LOADING, TemporaryDirectory() as folder:
                return _from_files(files, context, folder)
        if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise NoConfig(f"There is no kubeconfig at {paths}. Set KUBECONFIG to your cluster's.")
        return _from_pod()
    except yaml.YAMLError:  # Its text would quote the file, which holds credentials.
        raise ConfigError(f"The kubeconfig {paths} is not valid YAML.") from None
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ConfigError(f"Cannot use the kubeconfig {paths}: {error!r}") from error


def _from_pod() -> ClusterLogin:
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    settings = Configuration()
    try:
        load_incluster_config(settings)
    except ConfigException as error:
        raise NoConfig(f"There is no kubeconfig, and this Pod's account is not mounted: {error}") from error
    return ClusterLogin(
        server=settings.host,
        namespace=_POD_NAMESPACE.read_text().strip(),
        context=None,
        tls=_tls(_content(settings.ssl_ca_cert), None, None, True),
        authorization=settings.api_key["BearerToken"].strip(),
        stale_at=time.time() + _REREAD_SECONDS,
    )


def _from_files(files: dict[Path, Any], name: str | None, key_folder: str) -> ClusterLogin:
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException
    from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader

    name = name or next(filter(None, (config.get("current-context") for config in files.values())), None)
    if not name:
        raise NoConfig("The kubeconfig has no current context. Choose one with --context.")

    # As in kubectl, the first file with an entry wins. The package's own merger cannot read empty or
    # UTF-16 files, and quotes credentials in its errors.
    def entry(kind: str, wanted: str) -> Any:
        for path, config in files.items():
            for item in config.get(f"{kind}s") or []:
                if item["name"] == wanted:
                    return ConfigNode(f"the {kind} {wanted!r}", item, path)
        raise ConfigError(f"The kubeconfig has no {kind} named {wanted!r}.")

    chosen = entry("context", name)
    context = chosen.value["context"]
    cluster = entry("cluster", context["cluster"])
    if not cluster.value["cluster"].get("server"):  # The package would use http://localhost.
        raise ConfigError(f"The cluster of the context {name!r} has no server.")
    users = [entry("user", context["user"])] if context.get("user") else []
    user = users[0].value["user"] if users else {}
    if "as" in user:
        raise ConfigError(f"The context {name!r} impersonates another user, which mcpfleet does not do.")

    def save_renewed_tokens() -> None:
        users[0].path.write_text(yaml.safe_dump(files[users[0].path]))

    settings = Configuration(proxy="")
    config = {"contexts": [chosen], "clusters": [cluster], "users": users}
    try:
        loader = KubeConfigLoader(config, name, None, None, save_renewed_tokens, key_folder)
        loader.load_and_set(settings)
    except ConfigException as error:
        raise ConfigError(f"Cannot log in to the context {name!r}: {error}") from error
    authorization = settings.api_key.get("BearerToken", "").strip() or None
    if user.keys() & {"exec", "auth-provider"} and not (authorization or settings.cert_file):
        # The package logs a plugin's failure and goes on without credentials.
        raise ConfigError(f"The credential plugin of the context {name!r} failed. Try it with kubectl.")
    expiry = loader.expiry.timestamp() if hasattr(loader, "expiry") else 0
    pems = map(_content, (settings.ssl_ca_cert, settings.cert_file, settings.key_file))
    return ClusterLogin(
        server=settings.host,
        namespace=context.get("namespace") or "default",
        context=name,
        tls=_tls(*pems, settings.verify_ssl),
        authorization=authorization,
        stale_at=max(time.time() + _REREAD_SECONDS, expiry - _REREAD_SECONDS),
        tls_server_name=settings.tls_server_name,
        proxy=_proxy_for(settings.host, settings.proxy),
    )


def _proxy_for(server: str, proxy: str | None) -> str | None:
    from kubernetes.client.rest import should_bypass_proxies

    scheme, variables = urlsplit(server).scheme, getproxies()
    no_proxy = variables.get("no", "").replace("*.", ".")
    source = "The kubeconfig's proxy-url" if proxy else f"{scheme.upper()}_PROXY"
    if not (proxy or is_loopback(server) or should_bypass_proxies(server, no_proxy)):
        proxy = variables.get(scheme)
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if (kind := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ConfigError(f"{source} is a {kind}:// proxy. mcpfleet supports only http:// and https://.")
    return proxy


def _content(path: str | None) -> bytes | None:
    return Path(path).read_bytes() if path else None


@lru_cache(maxsize=8)  # aiohttp pools connections by SSL context.
def _tls(ca: bytes | None, certificate: bytes | None, key: bytes | None, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca.decode("ascii", "ignore") if ca else None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' CAs lack what Python 3.13 asks for.
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        with TemporaryDirectory() as folder:
            pair = Path(folder, "client.pem")
            pair.write_bytes(certificate + b"\n" + (key or b""))
            context.load_cert_chain(pair)
    return context
