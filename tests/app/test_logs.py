import json
import subprocess
import sys

import pytest

PRELUDE = """
import logging, sys
from mcpfleet.observability.logs import configure_logs, log_sink
configure_logs("debug", sys.argv[1])
log = logging.getLogger("mcpfleet.test")
"""
SAMPLE = r"""
log.warning("Now %s", "warning", extra={"detail": "two\nlines \x1b[2J \udcff"})
logging.getLogger("aiohttp.client").info("GET https://server/?key=s3cret")
logging.getLogger("kopf.objects").error("s3cret")
"""


def logged(style):
    command = [sys.executable, "-c", PRELUDE + SAMPLE, style]
    (line,) = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return line


def test_a_collector_gets_json_and_none_of_the_libraries_words():
    line = json.loads(logged("auto"))
    assert (line["event"], line["level"], line["detail"]) == (
        "Now warning",
        "warning",
        "two\nlines \x1b[2J \udcff",
    )


def test_a_servers_words_stay_text_on_a_terminal():
    line = logged("text")
    assert "Now warning" in line
    assert "[2J" in line
    assert "\x1b" not in line


@pytest.mark.parametrize("style", ["json", "text"])
def test_a_traceback_is_logged_without_local_variables(style):
    program = PRELUDE + "token = 's3' + 'cret'\ntry: 1 / 0\nexcept Exception: log.exception('Failed')"
    command = [sys.executable, "-c", program, style]
    written = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "ZeroDivisionError" in (json.loads(written)["exception"] if style == "json" else written)
    assert "s3cret" not in written


def test_a_reader_who_has_stopped_stalls_nothing():
    program = PRELUDE + "for _ in range(100): log.info('x' * 200_000)\nprint(log_sink().lost)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, "json"], **pipes) as process:
        assert process.wait(60) == 0
        assert 50 < int(process.stdout.read()) < 100
