"""`python -m mcpfleet.apps.dev.conda PREFIX CACHE SPEC...` installs conda-forge packages."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: str, cache: str, *specs: str) -> None:
    gateway = rattler.Gateway(cache_dir=Path(cache) / "index", show_progress=True)
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=system)
    await rattler.install(records, prefix, cache_dir=Path(cache))


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class.
        sys.exit(str(error))
