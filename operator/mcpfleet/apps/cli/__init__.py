"""The `mcpfleet` command. A subcommand's module is imported only when it runs."""

import gc
from importlib import import_module

import click
from click.shell_completion import CompletionItem

from mcpfleet import __version__

# Name: (module in this package, summary). The module's command is `<name>_command`.
COMMANDS = {
    "dev": ("dev", "Run an API server and the operator on this machine."),
    "run": ("run", "Run the operator and its gateway."),
    "list": ("show", "List services and their state."),
    "get": ("show", "Show one service in full."),
    "logs": ("activity", "Print what a service's server wrote to stderr."),
    "calls": ("activity", "List an agent's recent calls, and where their time went."),
    "tools": ("tools", "List an agent's tools."),
    "call": ("tools", "Call a tool."),
    "test": ("manage", "Test a service's connection, step by step."),
    "restart": ("manage", "Reconnect to a service, restarting its process or Pod."),
    "refresh": ("manage", "Read a service's catalogue again."),
    "suspend": ("manage", "Disconnect a service until it is resumed."),
    "resume": ("manage", "Connect a suspended service."),
    "pin": ("pin", "Approve a service's tools as they are now."),
    "whoami": ("whoami", "Show who the gateway takes you for, and what you may use."),
    "can-i": ("can_i", "Say whether a tool may be called, and which rule decides."),
    "approvals": ("approvals", "List the calls that wait for approval."),
    "approve": ("approvals", "Let a waiting call run."),
    "deny": ("approvals", "Refuse a waiting call."),
    "classes": ("classes", "List the approved servers and their variables."),
    "add": ("classes", "Add a service of an approved class."),
    "import": ("importing", "Turn an MCP client's config file into manifests."),
    "token": ("token", "Print a gateway token for an agent."),
    "signin": ("signin", "Sign in to a gateway with your company account."),
    "signout": ("signin", "End that sign-in, and delete its tokens."),
    "connect": ("connect", "Serve an agent's tools on stdio, for a desktop client."),
    "login": ("login", "Log in to a service's server in the browser."),
    "logout": ("login", "Remove a login to a service's server."),
    "chat": ("chat", "Let a model use an agent's tools."),
    "ui": ("ui", "Serve the web console on this machine."),
    "bridge": ("bridge", "Serve one stdio server over HTTP, inside its Pod."),
}
_BEFORE_THE_COMMAND = ("-n", "--namespace", "--context", "--kubeconfig")


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Collecting among modules, now and at exit, frees nothing and slows a short command by a sixth.
        gc.disable()
        try:
            module = import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        finally:
            gc.freeze()
            gc.enable()
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """click's own suggests only commands that are loaded."""
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Takes `-n research list` for `list -n research`, as kubectl does."""
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _BEFORE_THE_COMMAND:
            at += 1 if "=" in args[at] else 2
        return super().parse_args(ctx, [*args[at : at + 1], *args[:at], *args[at + 1 :]])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would import every command."""
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        return [CompletionItem(name, help=COMMANDS[name][1]) for name in names]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Connect, watch and serve MCP servers on Kubernetes."""
