"""Evaluates costly conditions outside the operator: one JSON line in, and one out.

CEL bounds the turns of a loop, but not time or memory: a line of it can take gigabytes. Here the kernel
ends an evaluation that passes a limit, and the parent process forks a new child.
"""

import json
import os
import resource
import signal
import sys
from contextlib import suppress

from mcpfleet.fleet.access import conditions

CPU_SECONDS = 0.5
MEMORY_BYTES = 192 << 20


def serve() -> None:
    with suppress(ValueError):  # macOS does not have this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while line := sys.stdin.buffer.readline():
        expressions, variables, size = json.loads(line)
        arguments = sys.stdin.buffer.read(size)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            answer: object = conditions.evaluate(tuple(expressions), arguments, variables)
        except conditions.AmbiguousArguments as error:
            answer = str(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    conditions.compiled("true")
    while child := os.fork():
        if not os.waitpid(child, 0)[1]:
            sys.exit()
        print("null", flush=True)
    serve()
