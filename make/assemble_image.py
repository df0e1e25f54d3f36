"""Adds Node.js and the shim's programs to the image, with nothing but Python. The Dockerfile runs it."""

import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

SHIM_MOUNT = Path("/.mcpfleet")  # As in mcpfleet.controller.workloads.pod.


async def install(spec: str, prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def add_node(root: Path) -> None:
    asyncio.run(install("nodejs 24.*", root / "node"))
    for unused in ("include", "share", "conda-meta"):
        shutil.rmtree(root / "node" / unused)
    (root / "bin").mkdir()
    for name in ("node", "npm", "npx"):
        (root / "bin" / name).symlink_to(root / "node/bin" / name)


def add_shim(folder: Path, patchelf: Path) -> None:
    """bash and tee with their own loader and libraries, so that they run in an image that has none."""
    folder.mkdir()
    for program in ("/bin/bash", "/usr/bin/tee"):
        libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))
        for library in libraries:
            shutil.copy(library, folder)
        loader = Path(subprocess.check_output([patchelf, "--print-interpreter", program], text=True).strip())
        copy = shutil.copy(program, folder)
        subprocess.check_call([patchelf, "--set-interpreter", SHIM_MOUNT / loader.name, copy])
        subprocess.check_call([patchelf, "--force-rpath", "--set-rpath", SHIM_MOUNT, copy])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    add_node(root)
    with tempfile.TemporaryDirectory() as tools:
        asyncio.run(install("patchelf", Path(tools)))
        add_shim(root / "shim", Path(tools, "bin/patchelf"))
