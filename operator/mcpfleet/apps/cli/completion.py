"""`kubectl_complete-mcp`, which kubectl runs to complete the words after `kubectl mcp`."""

import sys

import click
from click.shell_completion import ShellComplete

from mcpfleet.apps.cli import main
from mcpfleet.apps.cli.output import one_line

# The last line is a directive of cobra's.
_OFFER_FILES, _OFFER_NO_FILES = ":0", ":4"


def kubectl_complete() -> None:
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "kubectl-mcp", "").get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            click.echo(f"{one_line(item.value)}\t{one_line(item.help or '')}".rstrip())
    click.echo(_OFFER_NO_FILES if all(item.type == "plain" for item in items) else _OFFER_FILES)
