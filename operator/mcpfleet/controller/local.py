"""Under `--local`: a `command` as a child process, and an `image` through docker or podman."""

import asyncio
import os
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.inputs import Inputs
from mcpfleet.controller.resource import UnusableSpec
from mcpfleet.fleet.desired import Blocked, Desired, Key
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.runtime.work_queue import WorkQueue
from mcpfleet.upstream.stderr_log import StderrLog
from mcpfleet.upstream.targets import HttpTarget, ServerProcess, StdioTarget, Target
from mcpfleet.upstream.transports.process import Process

_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER_", "CONTAINERS_", "XDG_", "DBUS_SESSION_BUS_ADDRESS")
_SUSPENDED = Blocked("Suspended", "The server is stopped.", accepted=True)
_STARTING = Blocked("Starting", "Waiting for the server to listen on its port.", accepted=True, pending=True)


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
class _LocalServer:
    port: int
    identity: object
    task: asyncio.Task[None] = field(init=False)
    trouble: Blocked | None = _STARTING
    starts: int = 0


class LocalServers:
    """Keeps servers with a `port` running. A stdio process belongs to its connection instead."""

    defaults = None
    """Nothing but its spec decides what a server runs."""

    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self._servers: dict[Key, _LocalServer] = {}
        self._processes: dict[Key, Process] = {}
        self._stopping = TaskSet()

    def serve(self, desired: Desired, inputs: Inputs, _digest: str) -> Desired:
        if desired.activation == "":
            self.remove(desired.key)
            return desired
        # A changed process gets a new log, since the old one may hold values that are no longer masked.
        process = local_process(desired.spec, inputs)
        if self._processes.get(desired.key) != process:
            self._processes[desired.key] = replace(process, log=StderrLog())
        process = self._processes[desired.key]
        return replace(desired, target=self._target(desired, inputs, process), stderr=process.log)

    def _target(self, desired: Desired, inputs: Inputs, process: Process) -> Target | Blocked:
        key, spec = desired.key, desired.spec
        if not spec.port or desired.suspended:
            self._stop(key)
            return _SUSPENDED if spec.port else StdioTarget(process)
        headers, identity = inputs.headers(), (process, spec.port, desired.restarted_at)
        server = self._servers.get(key)
        if server is None or server.identity != identity:
            self._stop(key)
            server = _LocalServer(_free_port() if spec.image else spec.port, identity)
            process = replace(local_process(spec, inputs, server.port), log=process.log)
            server.task = asyncio.create_task(self._keep_running(key, server, process))
            self._servers[key] = server
        url = f"http://127.0.0.1:{server.port}{spec.path}"
        return server.trouble or HttpTarget(
            url, key[0], headers, spec.chosen_transport, incarnation=str(server.starts)
        )

    def lacks_inputs(self, desired: Desired) -> None:
        self.remove(desired.key)

    def remove(self, key: Key) -> None:
        self._processes.pop(key, None)
        self._stop(key)

    def _stop(self, key: Key) -> None:
        if server := self._servers.pop(key, None):
            server.task.cancel()
            self._stopping.spawn(asyncio.wait([server.task]))

    async def close(self) -> None:
        for key in list(self._servers):
            self.remove(key)
        await self._stopping.wait()

    async def _keep_running(self, key: Key, server: _LocalServer, process: Process) -> None:
        await self._stopping.wait()  # A server that is stopping may still hold the port.
        while True:
            try:
                failure = Failure("ProcessExited", await self._run_once(key, server, await process.launch()))
            except Failure as error:
                failure = error
            server.trouble = Blocked(failure.reason, failure.message, accepted=True)
            self._queue.add(key)
            await asyncio.sleep(backoff(server.starts + 1, 30))
            server.starts += 1

    async def _run_once(self, key: Key, server: _LocalServer, child: ServerProcess) -> str:
        tasks = [asyncio.create_task(it) for it in (self._announce(key, server), _discard(child.stdout))]
        try:
            return await child.ended()
        finally:
            for task in tasks:
                task.cancel()
            await child.stop()

    async def _announce(self, key: Key, server: _LocalServer) -> None:
        while server.trouble:
            await asyncio.sleep(0.05)
            with suppress(OSError):
                _, writer = await asyncio.open_connection("127.0.0.1", server.port)
                writer.close()
                server.trouble = None
        self._queue.add(key)


async def _discard(output: asyncio.StreamReader) -> None:
    while await output.read(2**16):
        pass


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
