"""Where etcd, kube-apiserver and kubectl come from."""

import hashlib
import os
import platform
import shlex
import sys
import tarfile
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import yaml
from rich.console import Console
from rich.progress import wrap_file

from mcpfleet.apps.dev.cache import conda_programs, installed
from mcpfleet.apps.dev.errors import DevError

PROGRAMS = ("etcd", "kube-apiserver", "kubectl")
KUBERNETES = "1.34"
CONDA_PACKAGES = (f"kubernetes-server {KUBERNETES}.*", f"kubernetes-client {KUBERNETES}.*", "etcd >=3.4,<4")
ENVTEST_INDEX = (
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml"
)

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_WAYS_ROUND = f"""Either set KUBEBUILDER_ASSETS to a folder that holds {", ".join(PROGRAMS)},
or use a cluster that you already have:
  {shlex.quote(sys.executable)} -m mcpfleet.api.crd | kubectl apply -f -
  mcpfleet run --local --namespace YOUR_NAMESPACE"""


def control_plane_programs() -> Path:
    """The folder that holds `PROGRAMS`, downloading them on first use."""
    try:
        return _find_or_download()
    except (DevError, OSError, HTTPException, tarfile.TarError) as error:
        raise DevError(f"Cannot get the programs for a local API server: {error}.\n{_WAYS_ROUND}") from error


def _complete(folder: Path, origin: str) -> Path:
    if missing := [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]:
        raise DevError(f"{origin} has no {', '.join(missing)}")
    return folder


def _find_or_download() -> Path:
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        return _complete(Path(assets).absolute(), assets)
    system = f"{platform.system().lower()}-{_ARCHITECTURES.get(platform.machine(), platform.machine())}"
    index = os.environ.get("MCPFLEET_ENVTEST_INDEX")
    if system == "linux-amd64" and not index:
        return conda_programs("kubernetes", *CONDA_PACKAGES)
    # conda-forge builds the server for no other platform.
    return installed(
        "envtest", [KUBERNETES, system], lambda folder: _download(index or ENVTEST_INDEX, system, folder)
    )


def _download(index: str, system: str, folder: Path) -> None:
    url, checksum = _newest_archive(index, system)
    with urlopen(url, timeout=30) as response, tempfile.TemporaryFile(dir=folder) as archive:
        size = int(response.headers.get("Content-Length", 0))
        label = f"Downloading Kubernetes {KUBERNETES}"
        digest = hashlib.sha512()
        with wrap_file(response, size, description=label, console=Console(stderr=True)) as download:
            while chunk := download.read(1 << 20):
                digest.update(chunk)
                archive.write(chunk)
        if digest.hexdigest() != checksum:
            raise DevError(f"{url} does not match its checksum")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as members:
            for member in members:
                target = folder / Path(member.name).name
                if target.name in PROGRAMS and (content := members.extractfile(member)):
                    target.write_bytes(content.read())
                    target.chmod(0o755)
    _complete(folder, url)


def _newest_archive(index: str, system: str) -> tuple[str, str]:
    """The address and SHA-512 of the newest patch release for this system."""
    try:
        with urlopen(index, timeout=30) as response:
            releases = yaml.safe_load(response)["releases"]
        patches = {
            int(patch): (archive["selfLink"], archive["hash"])
            for version, archives in releases.items()
            if (patch := version.removeprefix(f"v{KUBERNETES}.")).isdigit()
            and (archive := archives.get(f"envtest-{version}-{system}.tar.gz"))
        }
    except OSError as error:
        raise DevError(f"{index} cannot be read ({error})") from error
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise DevError(f"{index} is not a list of envtest releases") from error
    if not patches:
        raise DevError(f"{index} lists no Kubernetes {KUBERNETES} for {system}")
    return patches[max(patches)]
