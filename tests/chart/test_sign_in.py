"""The values `oidc`, `ingress` and `httpRoute`."""

import pytest

from mcpfleet.apps.cli.run_oidc import check_oidc
from mcpfleet.apps.operator.settings import Settings
from tests.chart.helm import CHART, helm, only, render
from tests.chart.test_values import operator_of, options_of

OIDC = {"issuer": "https://id.example.com", "clientId": "gateway"}
INGRESS = {"enabled": True, "host": "mcp.example.com", "className": "traefik", "tls": {"secretName": "mcp"}}


def test_the_operator_understands_the_values_and_the_api_server_takes_the_ingress(namespace):
    oidc = OIDC | {"clientSecretRef": {"name": "oidc"}, "prefix": "", "scopes": ["openid", "a$(B)"]}
    objects = render(oidc=oidc | {"usernameClaim": "email"}, ingress=INGRESS)
    options = options_of(objects)
    settings = Settings(**{name: value for name, value in options.items() if not name.startswith("log_")})
    check_oidc(settings)
    assert settings.public_url == "https://mcp.example.com"
    assert (settings.oidc_issuer, settings.oidc_client_id) == tuple(OIDC.values())
    assert (settings.oidc_username_claim, settings.oidc_prefix) == ("email", "")
    assert settings.oidc_scopes == "openid a$(B)"
    secret = {"secretKeyRef": {"name": "oidc", "key": "client-secret"}}
    assert {"name": "MCPFLEET_OIDC_CLIENT_SECRET", "valueFrom": secret} in operator_of(objects)["env"]

    spec = only("Ingress", objects)["spec"]
    ingress = only("Ingress", objects) | {"metadata": {"name": "mcpfleet"}}
    namespace.cluster.request("POST", f"/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses", ingress)
    assert spec["tls"] == [{"hosts": ["mcp.example.com"], "secretName": "mcp"}]
    assert spec["rules"][0]["http"]["paths"][0]["backend"]["service"] == {
        "name": "mcpfleet",
        "port": {"number": 8080},
    }


def test_an_http_route_gives_the_endpoint_and_a_private_ca_is_mounted():
    route = {"enabled": True, "parentRefs": [{"name": "public"}], "hostnames": ["mcp.example.com"]}
    objects = render(oidc=OIDC | {"caConfigMap": "company-ca"}, httpRoute=route)
    spec, operator = only("HTTPRoute", objects)["spec"], operator_of(objects)
    assert (spec["parentRefs"], spec["hostnames"]) == (route["parentRefs"], route["hostnames"])
    assert spec["rules"][0]["timeouts"] == {"request": "0s"}
    assert {"--endpoint=https://mcp.example.com", "--oidc-ca-file=/etc/mcpfleet/oidc/ca.crt"} <= set(
        operator["args"]
    )
    assert {"name": "oidc-ca", "mountPath": "/etc/mcpfleet/oidc", "readOnly": True} in operator[
        "volumeMounts"
    ]


@pytest.mark.parametrize("values", [{}, dict.fromkeys(["oidc", "ingress", "httpRoute"])])
def test_by_default_and_with_the_values_of_an_older_release_nothing_is_exposed(values):
    objects = render(**values)
    assert not {"Ingress", "HTTPRoute"} & {each["kind"] for each in objects}
    assert "oidc" not in str(operator_of(objects)).lower()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"oidc": OIDC}, "needs the https URL"),
        ({"oidc": {"clientId": "a"}}, "need oidc.issuer"),
        ({"oidc": {"issuer": "http://id.example.com"}}, "/oidc/issuer"),
        ({"ingress": {"enabled": True}}, "needs ingress.host"),
        ({"httpRoute": {"enabled": True}}, "needs httpRoute.parentRefs"),
    ],
)
def test_values_that_cannot_work_are_refused(values, message):
    assert message in helm("template", "mcpfleet", CHART, values=values, check=False).stderr
