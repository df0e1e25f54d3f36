"""Ours and its peers, each started in front of the same servers and pinned to the last core."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.load import Target
from bench.measure import pin
from bench.upstream import STDIO
from mcpfleet.apps.dev.child import free_port
from tests.support.operators import MCPFLEET, Operator
from tests.support.servers import HttpServer
from tests.support.tools import ROOT, nginx, node, npm_packages
from tests.support.waiting import eventually

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
MCP_PROXY = "mcp-proxy@6.11.8"

_NGINX_CONFIG = """
daemon off;
master_process off;
user {user} {group};
pid nginx.pid;
events {{}}
http {{
  access_log off;
  keepalive_requests 1000000;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path a; uwsgi_temp_path b; scgi_temp_path c;
  upstream server {{ server 127.0.0.1:{upstream_port}; keepalive 64; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://server;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffers 16 64k;
      proxy_max_temp_file_size 0;
    }}
  }}
}}
"""


class Gateways:
    """Each method gives a Target. All of them stop when the block ends."""

    def __init__(self, cluster, upstream, folder, profile=None):
        self.cluster, self.upstream, self.folder, self.profile = cluster, upstream, folder, profile
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def direct(self):
        return Target([self.upstream.url], [self.upstream.pid])

    def mcpfleet(self, specs, replicas=1, program=MCPFLEET):
        """`mcpfleet run` with its defaults: authentication, metrics and audit are on."""
        namespace = self._stack.enter_context(_namespace(self.cluster))
        for name, spec in specs.items():
            namespace.apply(name, spec)
        kubeconfig = namespace.kubeconfig()
        operators = [
            self._start(
                Operator(kubeconfig, self.folder, "--namespace", namespace.name, program=program), replica
            )
            for replica in range(replicas)
        ]
        for name in specs:
            namespace.wait(name)
        for operator in operators:
            self._stack.enter_context(_accounted(operator))
        if self.profile:
            self._stack.enter_context(_profiling(operators[0].pid, self.profile))
        urls, pids = [each.endpoint(namespace) for each in operators], [each.pid for each in operators]
        return Target(urls, pids, f"{next(iter(specs))}_echo", namespace.caller())

    def fastmcp(self, specs):
        port = free_port()
        command = [sys.executable, "-m", "bench.fastmcp_proxy", str(port)]
        command += [f"{name}={spec['url']}" for name, spec in specs.items()]
        env = os.environ | {"PYTHONPATH": str(ROOT), "FASTMCP_CHECK_FOR_UPDATES": "off"}
        return self._peer("fastmcp", command, port, env)

    def mcp_proxy(self):
        port = free_port()
        command = [
            node(),
            npm_packages(MCP_PROXY) / ".bin/mcp-proxy",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        return self._peer(
            "mcp-proxy", [*command, "--server", "stream", "--no-eventStore", "--", *STDIO], port
        )

    def nginx(self):
        port = free_port()
        config = self.folder / f"nginx-{port}.conf"
        owner = {"user": self.folder.owner(), "group": self.folder.group()}
        config.write_text(_NGINX_CONFIG.format(port=port, upstream_port=self.upstream.port, **owner))
        return self._peer("nginx", [nginx(), "-p", self.folder, "-e", "stderr", "-c", config], port)

    def _peer(self, name, command, port, env=None):
        server = self._start(HttpServer(name, command, self.folder, port, env=env))
        return Target([server.url], [server.pid])

    def _start(self, program, replica=0):
        self._stack.enter_context(program)
        pin(program.pid, {CORES[(-1 - replica) % len(CORES)]})
        return program


@contextmanager
def _namespace(cluster):
    namespace = cluster.namespace()
    yield namespace
    namespace.clear()


@contextmanager
def _accounted(operator):
    """Fails the run unless the calls that the metrics counted are the calls in the audit log."""

    def agree():
        audited = operator.log_path.read_bytes().count(b'"method":"tools/call"')
        counted = operator.metric("mcpfleet_tool_calls_total", outcome="ok") or 0
        assert counted == audited > 0, f"{counted} calls were counted, and {audited} audited"
        return True

    yield
    eventually(agree, timeout=5)


@contextmanager
def _profiling(pid, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [Path(sys.executable).with_name("py-spy"), "record", "--nonblocking", "--rate", "500"]
    command += ["--format", "raw", "--output", path, "--pid", str(pid)]
    with subprocess.Popen(command, stdout=sys.stderr) as spy:
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
