import pytest

from mcpfleet.fleet.redaction import Redactor
from mcpfleet.runtime.crash_output import appended
from mcpfleet.upstream.stderr_log import MAX_BYTES, MAX_LINES, StderrLog
from mcpfleet.upstream.transports.process import StderrTail

DEEP = "/very/long/path" * 8
FRAMES = [f"    at Module.load{n} ({DEEP}/loader.js:{n}:1)" for n in range(40)]
PYTHON = [line for n in range(40) for line in (f'  File "{DEEP}.py", line {n}, in f', "    f()")]
TRACES = {
    "Error: Cannot find module 'left-pad'": (
        ["node:internal/modules/cjs/loader:1228", "  throw err;", "  ^", ""],
        [
            "Require stack:",
            *[f"- {DEEP}"] * 15,
            *FRAMES,
            "  code: 'MODULE_NOT_FOUND'",
            "}",
            "",
            "Node.js v22",
        ],
    ),
    "Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'zod'": ([], [*FRAMES, "Node.js v22"]),
    "ModuleNotFoundError: No module named 'yaml'": (["Traceback (most recent call last):", *PYTHON], []),
    "KeyboardInterrupt": (["ValueError: earlier", *PYTHON], []),
    "panic: no config": (["starting"], ["goroutine 1 [running]:", *[f"\t{DEEP}.go:1"] * 30]),
}


@pytest.mark.parametrize("cause", TRACES)
def test_a_long_trace_keeps_its_cause_and_its_last_line(cause):
    lines = [*TRACES[cause][0], cause, *TRACES[cause][1]]
    tail = StderrTail()
    tail.feed("\r\n".join(lines).encode())
    for crash in (tail.explain(1), appended("It exited.", lines)):
        message = Redactor([]).message(crash)
        assert cause in message.split("\n")
        assert message.endswith(lines[-1].strip()) and len(message) <= 960


def test_lines_hide_no_secret_and_hold_no_escape():
    redactor = Redactor(["hunter2-hunter2", "one two"])
    lines = ["a hunter2-\x1b[1mhunter2", "\x1b]0;title\x07b"]
    assert redactor.message(appended("Gone.", lines)) == "Gone. Its last output:\na [redacted]\n]0;title b"
    assert redactor.message(appended("Gone.", ["one", "two"])).endswith("output: [redacted]")
    assert redactor.text("\n".join(lines)) == "a [redacted]\n\x1b]0;title\x07b"
    assert redactor.message("Not\na crash") == "Not a crash"


def test_a_local_log_is_bounded():
    tail = StderrTail(log := StderrLog())
    tail.feed(b"x\n" * 5000)
    assert len(log.current) == MAX_LINES
    tail.feed((b"y" * 10_000 + b"\n") * 50 + b"z" * 20_000 + b"\n")
    assert sum(len(line) for _, line in log.current) <= MAX_BYTES
    assert b"left out" in log.current[-1][1]
