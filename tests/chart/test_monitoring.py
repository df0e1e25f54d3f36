"""The alerts under promtool, and the dashboard on a real Prometheus that scrapes two replicas."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from mcpfleet.apps.dev.child import free_port
from tests.chart.helm import MONITORING, only, render
from tests.support.operators import http
from tests.support.programs import Program
from tests.support.tools import ROOT, promtool
from tests.support.waiting import eventually

CASES = Path(__file__).with_name("alerts.yaml")


@pytest.fixture(scope="module")
def objects():
    return render(monitoring=MONITORING)


def rules_of(objects):
    return [rule for group in only("PrometheusRule", objects)["spec"]["groups"] for rule in group["rules"]]


def test_alerts_fire_when_they_should(objects, tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps(only("PrometheusRule", objects)["spec"]))
    command = [promtool(), "test", "rules", shutil.copy(CASES, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_case_and_links_to_its_runbook_entry():
    url = "https://example.com/runbook"
    rules = rules_of(render(monitoring={"prometheusRule": {"enabled": True, "runbookUrl": url}}))
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules if "alert" in rule}
    entries = re.findall("^## (.+)", (ROOT / "docs/guides/runbook.md").read_text(), re.MULTILINE)
    assert links == {entry: f"{url}#{entry.lower()}" for entry in entries}
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == set(links)


class Prometheus(Program):
    def __init__(self, folder, replicas, rules):
        targets = [replica.metrics_url.removeprefix("http://") for replica in replicas]
        # As a ServiceMonitor's target, each has a namespace label of its own.
        static = {"targets": targets, "labels": {"namespace": "mcpfleet"}}
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "mcpfleet", "honor_labels": True, "static_configs": [static]}],
        }
        (folder / "rules.json").write_text(json.dumps(rules))
        (folder / "prometheus.yml").write_text(json.dumps(config))
        port = free_port()
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = [promtool().with_name("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
        super().__init__("prometheus", command, folder, port)

    def get(self, path, **params):
        response = http.get(f"http://127.0.0.1:{self.port}/api/v1/{path}", params=params)
        assert response.is_success, response.text
        return response.json()["data"]

    def query(self, expression):
        """Each series' label values, in the order of their names, to its value."""
        result = self.get("query", query=filled(expression))["result"]
        return {" ".join(each["metric"].values()): float(each["value"][1]) for each in result}


def filled(expression):
    """As Grafana sends it, with All chosen in each variable."""
    return re.sub(r"\$(agent|service|tool)\b", ".*", expression).replace("$__rate_interval", "10m")


async def call_tools(replica, namespace, token):
    async with replica.client(namespace, token) as client:
        await client.call_tool("up_echo", {"text": "hi"})
        await client.call_tool("up_add", {"a": 1, "b": 2})
        await client.call_tool("up_add", {"a": 1, "b": 2})
        await client.call_tool("up_fail", raise_on_error=False)


def test_no_dashboard_query_is_empty_or_counts_twice(
    objects, start_operator, spare_namespace, sample, tmp_path
):
    agent = spare_namespace
    agent.apply("up", sample.spec | {"access": [{}, {"tools": ["x"], "approvers": [agent.account()]}]})
    agent.apply("down", {"url": f"http://127.0.0.1:{free_port()}/mcp", "reconnect": {"unreachableAfter": 1}})
    agent.kubectl("label", "mcp/down", "team=geo")
    replicas = [start_operator("--info-label=team", wait=False) for _ in range(2)]
    token = agent.caller()
    dashboard = json.loads(only("ConfigMap", objects)["data"]["mcpfleet.json"])
    queries = {
        panel["title"]: each["expr"] for panel in dashboard["panels"] for each in panel.get("targets", ())
    }
    expected = {
        "Services": {"": 2},
        "Services down": {"": 1},
        "Tools": {"": 5},
        "Tools withheld by pins": {"": 0},
        "Services by state": {"healthy": 1, "unreachable": 1}
        | dict.fromkeys(("initializing", "warning", "reconnecting", "disconnecting", "disconnected"), 0),
        "Services down by agent": {agent.name: 1},
        "State": {f"up {agent} healthy": 1, f"down {agent} unreachable": 1},
        "Calls": {"": 16},
        "Share of calls failing": {"": 0.25},
        "Calls by outcome": {"ok": 12, "tool_error": 4},
        "Calls by agent": {agent.name: 16},
        "Calls by service": {f"up {agent}": 16},
        "Calls by tool": {f"up {agent} echo": 4, f"up {agent} add": 8, f"up {agent} fail": 4},
        "Share of calls failing by tool": {
            f"up {agent} echo": 0,
            f"up {agent} add": 0,
            f"up {agent} fail": 1,
        },
    }

    def all_is_right():
        for title, query in queries.items():
            found = prometheus.query(query)
            assert found and all(value >= 0 for value in found.values()), title
            totals = prometheus.query(re.sub(r"rate\(([^[]+)\[\$__rate_interval\]\)", r"\1", query))
            assert totals == expected.get(title, totals), title
        return True

    with Prometheus(tmp_path, replicas, only("PrometheusRule", objects)["spec"]) as prometheus:
        for total in (8, 16):  # A rate needs two scrapes that differ.
            for replica in replicas:
                asyncio.run(call_tools(replica.wait(), agent, token))
            eventually(lambda n=total: prometheus.query("sum(mcpfleet_tool_calls_total)") == {"": n}, 60, 0.5)
        eventually(all_is_right, interval=1)

        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert prometheus.get(f"label/{label}/values", **{"match[]": filled(series)})
        for metric in set(re.findall(r"mcpfleet_\w+", " ".join(rule["expr"] for rule in rules_of(objects)))):
            eventually(lambda metric=metric: prometheus.query(metric), interval=0.5)
        pending = 'count by (name, label_team) (ALERTS{alertname="McpServiceDown"})'
        eventually(lambda: prometheus.query(pending) == {"geo down": 1}, interval=0.5)
