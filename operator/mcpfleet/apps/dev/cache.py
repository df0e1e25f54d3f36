"""Downloaded programs, shared by every checkout and installation of this user."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from mcpfleet.api.names import short_hash
from mcpfleet.apps.dev.errors import DevError


def cache_dir() -> Path:
    return Path(os.environ.get("MCPFLEET_CACHE_DIR") or user_cache_path("mcpfleet")).absolute()


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Holds a file lock. Without `wait`, raises BlockingIOError if another process holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def installed(name: str, recipe: Sequence[str], install: Callable[[Path], object]) -> Path:
    """The folder that `install` fills, once per recipe. An interrupted installation starts over."""
    folder = cache_dir() / f"{name}-{short_hash(' '.join(recipe))}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    with locked(folder.with_name(f"{folder.name}.lock")):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            complete.touch()
    return folder


def conda_programs(name: str, *specs: str) -> Path:
    """The `bin` folder of an environment with these conda-forge packages."""

    def install(prefix: Path) -> None:
        # In a process of its own, which gives back the solver's memory and needs no event loop of ours.
        command = [sys.executable, "-P", "-m", "mcpfleet.apps.dev.conda", str(prefix)]
        print(f"Downloading {', '.join(specs)} from conda-forge, once", file=sys.stderr)
        if subprocess.run(
            [*command, str(cache_dir() / "packages"), *specs], stdout=sys.__stderr__
        ).returncode:
            raise DevError(f"could not install {', '.join(specs)} from conda-forge")

    return installed(name, specs, install) / "bin"
