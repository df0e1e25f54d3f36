from base64 import b64encode

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.inputs import Inputs
from mcpfleet.controller.resource import UnusableSpec
from mcpfleet.kube.kinds import CONFIG_MAP, SECRET
from tests.controller.looking import from_secret


def inputs(token=b"hunter2", **spec):
    spec = {"url": "http://server/mcp", "env": [from_secret("TOKEN", "keys", "token")]} | spec
    objects = {
        (SECRET, "keys"): {"data": {"token": b64encode(token).decode()}},
        (SECRET, "absent"): None,
        (SECRET, "huge"): {"data": dict.fromkeys(map(str, range(2001)), "")},
        (CONFIG_MAP, "settings"): {"data": {"A": "from the map", "B": "$(A)"}},
    }
    made = Inputs(McpServiceSpec.model_validate(spec), objects)
    made.read_variables()
    return made


def test_variables_follow_the_kubelets_order():
    made = inputs(
        envFrom=[{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "absent", "optional": True}}],
        env=[{"name": "C", "value": "$(A) $(D) $$(A)"}, {"name": "A", "value": "own"}, {"name": "D"}],
    )
    assert made.variables == {"A": "own", "B": "$(A)", "C": "from the map $(D) $(A)", "D": ""}


@pytest.mark.parametrize("saved", [b"hunter2", b"hunter2\n", b"hunter2\r\n", b"\xef\xbb\xbfhunter2\n"])
def test_a_token_as_an_editor_saves_it_is_sent_clean(saved):
    made = inputs(saved, headers={"Authorization": "Bearer $(TOKEN)"})
    assert made.headers() == {"Authorization": "Bearer hunter2"}
    assert made.secrets == {"hunter2"}


@pytest.mark.parametrize(
    ("reason", "named", "given"),
    [
        ("UndefinedVariable", "$(TYPO)", {"headers": {"X": "$(TYPO)"}}),
        ("UndefinedVariable", "$(TYPO)", {"url": "http://server/$(TYPO)"}),
        ("InvalidValue", "TOKEN", {"token": b"hunter2\nX-Admin: 1", "headers": {"X": "$(TOKEN)"}}),
        ("InvalidValue", "TOKEN", {"token": "hunter2".encode("utf-16"), "headers": {"X": "$(TOKEN)"}}),
        ("UndefinedVariable", "Write $(TOKEN)", {"headers": {"X": "Bearer ${TOKEN}"}}),
        ("InvalidUrl", "http://", {"url": "$(TOKEN)"}),
        ("InvalidUrl", "port", {"url": "http://server:$(TOKEN)"}),
        ("SecretNotFound", "absent", {"env": [from_secret("X", "absent", "token")]}),
        ("SecretKeyNotFound", "tokn", {"env": [from_secret("X", "keys", "tokn")]}),
        ("InvalidValue", "4 MiB", {"env": [{"name": "X", "value": "$(X)$(X)"}] * 200}),
        ("InvalidValue", "2,000", {"envFrom": [{"secretRef": {"name": "huge"}}]}),
    ],
)
def test_a_fault_is_named_and_no_value_is(reason, named, given):
    with pytest.raises(UnusableSpec) as raised:
        made = inputs(**given)
        made.url(), made.headers()
    assert raised.value.blocked.reason == reason
    assert named in str(raised.value)
    assert "hunter2" not in str(raised.value)
