"""What `mcpfleet run` refuses to start with."""

import socket

import pytest
from click.testing import CliRunner

from mcpfleet.apps.cli import run
from mcpfleet.apps.cli.run import run_command


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.setattr(run, "configure_logs", lambda *_: None)  # It would take over pytest's logging.

    def refuse(*args, **env):
        result = CliRunner().invoke(run_command, [*map(str, args)], env=env)
        assert isinstance(result.exception, SystemExit), result.exception
        return result.output

    return refuse


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--listen", "8080"], "HOST:PORT"),
        (["--listen", "http://127.0.0.1:8080"], "HOST:PORT"),
        (["--metrics-listen", "127.0.0.1:99999"], "HOST:PORT"),
        (["--namespace", ""], "empty"),
        (["--namespace", "Team_A"], "not a Kubernetes name"),
        (["--allow-address", "10.0.0"], "10.0.0.0/8"),
        (["--deny-address", "0.0.0.0/0"], "--address-default Deny"),
        (["--allow-origin", "example.com"], "not a URL"),
        (["--tls-cert", __file__], "go together"),
        ([], "no kubeconfig"),
    ],
)
def test_a_wrong_option_is_named(refusal, tmp_path, args, named):
    assert named in refusal("--kubeconfig", tmp_path / "none", *args)


def test_local_refuses_an_api_server_elsewhere(refusal, cable, spare_namespace):
    kubeconfig = cable.kubeconfig(spare_namespace)
    assert "--namespace" in refusal("--kubeconfig", kubeconfig, "--local")
    assert "--namespace" in refusal(KUBECONFIG=str(kubeconfig), MCPFLEET_LOCAL="true", MCPFLEET_NAMESPACE="")
    assert not cable.tunnels


def test_a_port_in_use_is_named(refusal, spare_cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = refusal("--kubeconfig", spare_cluster.kubeconfig, "--metrics-listen", address)
    assert f"Cannot listen on {address}" in said
    assert "--metrics-listen" in said
