"""Under `--local`: a `command` as a child process, and an `image` through docker or podman."""

import asyncio
import os
import shutil
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.inputs import Inputs
from mcpfleet.controller.resource import UnusableSpec
from mcpfleet.fleet.desired import Blocked, Key
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import Child, HttpTarget
from mcpfleet.upstream.transports.process import Process

_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER_", "CONTAINERS_", "XDG_", "DBUS_SESSION_BUS_ADDRESS")
_STARTING = Blocked("Starting", "Waiting for the server to listen on its port.", accepted=True)


def local_process(spec: McpServiceSpec, inputs: Inputs, host_port: int | None = None) -> Process:
    args, env = inputs.args(), inputs.variables
    for name, value in [*env.items(), *(("args", argument) for argument in args)]:
        if "\0" in value:
            message = f"The value of {name} holds a NUL byte, which no process can take. Is it UTF-16?"
            raise UnusableSpec("InvalidValue", message, stalled=True)
    if spec.image is None:
        return Process(spec.command or "", tuple(args), env, spec.working_dir)

    engine = shutil.which("docker") or shutil.which("podman")
    if engine is None:
        message = (
            "An image needs docker or podman on this machine. Install one, or use command without image."
        )
        raise UnusableSpec("NoContainerEngine", message, stalled=True)
    flags = [f"--env={name}" for name in env]  # By name, which keeps the values out of `ps`.
    flags += [f"--entrypoint={spec.command}"] if spec.command else []
    flags += [f"--workdir={spec.working_dir}"] if spec.working_dir else []
    flags += [f"--publish=127.0.0.1:{host_port}:{spec.port}"] if spec.port else []
    own = {name: value for name, value in os.environ.items() if name.startswith(_ENGINE_VARIABLES)}
    return Process(engine, ("run", "--rm", "--interactive", "--init", *flags, spec.image, *args), own | env)


@dataclass
class _Server:
    port: int
    identity: object
    task: asyncio.Task[None] = field(init=False)
    trouble: Blocked | None = _STARTING
    starts: int = 0


class LocalServers:
    """Keeps running the servers that speak HTTP on a `port` themselves."""

    def __init__(self, changed: Callable[[Key], None]) -> None:
        self._changed = changed
        self._servers: dict[Key, _Server] = {}
        self._stopping: set[asyncio.Task[None]] = set()

    def apply(
        self, key: Key, spec: McpServiceSpec, inputs: Inputs, headers: Mapping[str, str], restarted_at: object
    ) -> HttpTarget | Blocked:
        identity = local_process(spec, inputs), spec.port, restarted_at
        server = self._servers.get(key)
        if server is None or server.identity != identity:
            self.remove(key)
            server = _Server(_free_port() if spec.image else spec.port or 0, identity)
            process = local_process(spec, inputs, server.port)
            server.task = asyncio.create_task(self._keep_running(key, server, process))
            self._servers[key] = server
        url = f"http://127.0.0.1:{server.port}{spec.path}"
        return server.trouble or HttpTarget(
            url, key[0], headers, spec.chosen_transport, incarnation=str(server.starts)
        )

    def remove(self, key: Key) -> None:
        if server := self._servers.pop(key, None):
            server.task.cancel()
            self._stopping.add(server.task)
            server.task.add_done_callback(self._stopping.discard)

    async def close(self) -> None:
        for key in list(self._servers):
            self.remove(key)
        await asyncio.gather(*self._stopping, return_exceptions=True)

    async def _keep_running(self, key: Key, server: _Server, process: Process) -> None:
        if self._stopping:
            await asyncio.wait(self._stopping)  # One of them may hold the port.
        while True:
            try:
                failure = Failure("ProcessExited", await self._run_once(key, server, await process.launch()))
            except Failure as error:
                failure = error
            server.trouble = Blocked(failure.reason, failure.message, accepted=True)
            self._changed(key)
            await asyncio.sleep(min(30, 2**server.starts))
            server.starts += 1

    async def _run_once(self, key: Key, server: _Server, child: Child) -> str:
        chores = [asyncio.create_task(it) for it in (self._announce(key, server), _discard(child.stdout))]
        try:
            return await child.ended()
        finally:
            for chore in chores:
                chore.cancel()
            await child.stop()

    async def _announce(self, key: Key, server: _Server) -> None:
        while server.trouble:
            await asyncio.sleep(0.2)
            with suppress(OSError):
                _, writer = await asyncio.open_connection("127.0.0.1", server.port)
                writer.close()
                server.trouble = None
        self._changed(key)


async def _discard(output: asyncio.StreamReader) -> None:
    while await output.read(2**16):
        pass


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
