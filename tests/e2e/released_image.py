"""Builds an image of the last release: its operator, bridge and shim, added to the current image.

That takes seconds, where its own Dockerfile would download Node.js and every dependency again.
"""

import subprocess

from tests.e2e.agents import IMAGE
from tests.support.released import released_source
from tests.support.tools import ROOT

TAG = "released"
ARCHIVE = ROOT / "build/released.tar"

_DOCKERFILE = f"""
FROM {IMAGE}
USER root
COPY . /src
RUN export VIRTUAL_ENV=/opt/mcpfleet/venv UV_SYSTEM_CERTS=1 UV_NO_CACHE=1 \\
 && uv pip install --quiet -r /src/pyproject.toml \\
 && uv pip install --quiet --compile-bytecode --no-deps --target /opt/released /src \\
 && cp $(find /src -name shim.sh) /opt/mcpfleet/shim/
ENV PYTHONPATH=/opt/released PATH=/opt/released/bin:$PATH
USER 65532:65532
"""

if __name__ == "__main__":
    name = f"localhost/mcpfleet:{TAG}"
    build = ["buildah", "bud", "--isolation=chroot", "--volume=/etc/ssl/certs:/etc/ssl/certs:ro", "--file=-"]
    subprocess.run([*build, "--tag", name, released_source()], input=_DOCKERFILE, text=True, check=True)
    ARCHIVE.unlink(missing_ok=True)
    subprocess.run(["buildah", "push", "--quiet", name, f"docker-archive:{ARCHIVE}:{name}"], check=True)
