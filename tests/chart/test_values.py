"""What the chart renders."""

import pytest
import yaml

from mcpfleet import __version__
from mcpfleet.apps.cli.run import run_command
from tests.chart.helm import CHART, MONITORING, helm, only, render


def operator_of(objects):
    return only("Deployment", objects)["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("values", [None, {"monitoring": MONITORING, "namespaces": ["a", "b"]}])
def test_it_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values).stdout


def test_its_versions_are_the_packages():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_operator_understands_every_value():
    objects = render(
        image={"repository": "example.com/mcpfleet", "tag": 20270104},
        runnerImage="example.com/runner:1",
        namespaces=["a", "b"],
        addressPolicy={"allow": ["a=10.1.0.0/16", "*.corp.example"], "deny": ["10.2.0.0/16"]},
        gateway={"allowedOrigins": ["https://chat.example.com"], "accessTtlSeconds": 300, "drainSeconds": 5},
        audit={"enabled": False},
        env=[{"name": "OTEL_SERVICE_NAME", "value": "tools"}],
    )
    operator = operator_of(objects)
    options = run_command.make_context("run", operator["args"][1:]).params
    assert options["image"] == operator["image"] == "example.com/mcpfleet:20270104"
    assert (options["runner_image"], options["namespace"]) == ("example.com/runner:1", ["a", "b"])
    assert (len(options["allow_address"]), len(options["deny_address"])) == (2, 1)
    assert (options["audit"], options["local"], options["drain_timeout"]) == (False, False, 5)
    assert options["endpoint"] == "http://mcpfleet.mcpfleet.svc:8080"
    assert operator["env"][-1] == {"name": "OTEL_SERVICE_NAME", "value": "tools"}


def options_of(objects):
    """As the operator reads its arguments, once the kubelet has turned each $$ into $."""
    args = [arg.replace("$$", "$") for arg in operator_of(objects)["args"][1:]]
    return run_command.make_context("run", args).params


def test_server_defaults_and_cluster_ranges_reach_the_operator_unchanged():
    env = [{"name": "A", "value": '$(MCPFLEET_PEER_HOST) $$ "é" <&>\n'}]
    template = {"spec": {"containers": [{"name": "server", "env": env}]}}
    ranges = ["11.0.0.0/8", "2600:1f14::/56"]
    objects = render(serverDefaults={"podTemplate": template}, addressPolicy={"clusterRanges": ranges})
    assert options_of(objects)["pod_template"] == template
    assert list(map(str, options_of(objects)["cluster_range"])) == ranges
    assert "$$(MCPFLEET_PEER_HOST)" in " ".join(operator_of(objects)["args"])


@pytest.mark.parametrize(
    ("value", "has_its_api", "expected"),
    [("auto", False, False), ("auto", True, True), (False, True, False), (True, False, True)],
)
def test_openshift_is_detected(value, has_its_api, expected):
    flags = ["--api-versions=security.openshift.io/v1"] if has_its_api else []
    objects = render(*flags, openShift=value)
    assert options_of(objects)["openshift"] is expected
    assert "runAsUser" not in str(only("Deployment", objects))


def test_it_listens_on_both_families_and_fits_istio_and_the_autoscaler():
    objects = render(monitoring={"allowFrom": [{"podSelector": {}}]})
    options = options_of(objects)
    assert (options["listen"], options["metrics_listen"]) == (("", 8080), ("", 9090))
    [peers] = [each["spec"] for each in objects if each["metadata"]["name"] == "mcpfleet-peers"]
    pod = only("Deployment", objects)["spec"]["template"]["metadata"]
    assert peers["clusterIP"] == "None" and peers["selector"].items() <= pod["labels"].items()
    assert [(port["port"], port["appProtocol"]) for port in peers["ports"]] == [(8080, "tcp")]
    [anyone] = [rule for rule in only("NetworkPolicy", objects)["spec"]["ingress"] if "from" not in rule]
    assert [port["port"] for port in anyone["ports"]] == [8080, 15008]
    assert pod["annotations"] == {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "tmp"}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"serverDefaults": {"podTemplate": {"containers": []}}}, "containers"),
        ({"namespaces": ["Team_A"]}, "namespaces"),
        ({"env": [{"name": "MCPFLEET_LOCAL", "value": "1"}]}, "tenants' commands"),
    ],
)
def test_a_wrong_value_is_named(values, words):
    result = helm("template", CHART, values=values, check=False)
    assert result.returncode and words in result.stderr


def test_monitoring_is_optional_and_takes_the_labels_that_select_it():
    labels = {"labels": {"release": "kps"}}
    kinds = ("ServiceMonitor", "PrometheusRule", "ConfigMap")
    assert not [each for each in render() if each["kind"] in kinds]
    objects = render(monitoring={part: enabled | labels for part, enabled in MONITORING.items()})
    assert [only(kind, objects)["metadata"]["labels"]["release"] for kind in kinds] == ["kps"] * 3
    monitor = only("ServiceMonitor", objects)["spec"]
    selector = monitor["selector"]["matchLabels"].items()
    [service] = [o for o in objects if o["kind"] == "Service" and selector <= o["metadata"]["labels"].items()]
    [endpoint] = monitor["endpoints"]
    assert endpoint["honorLabels"] and endpoint["port"] == service["spec"]["ports"][0]["name"]


@pytest.mark.parametrize("listed", [None, ["developers"], ["system:authenticated", "developers"]])
def test_nothing_is_bound_to_every_signed_in_user(listed):
    values = (
        {"rbac": {"proxySubjects": [{"kind": "Group", "name": name} for name in listed]}} if listed else {}
    )
    groups = {
        binding["metadata"]["name"]: names
        for binding in render(**values)
        if (names := [each["name"] for each in binding.get("subjects", ()) if each["kind"] == "Group"])
    }
    if listed:
        assert groups.pop("mcpfleet-proxy") == ["developers"]
    assert groups == {"mcpfleet-discovery": ["system:serviceaccounts", *(["developers"] if listed else [])]}


def test_there_are_no_hooks_and_each_rbac_rule_has_its_reason():
    for template in (CHART / "templates").iterdir():
        lines = template.read_text().splitlines()
        assert not [line for line in lines if "helm.sh/hook" in line]
        for before, line in zip(lines, lines[1:], strict=False):  # noqa: RUF007
            assert "apiGroups" not in line or before.strip().startswith("#"), line
