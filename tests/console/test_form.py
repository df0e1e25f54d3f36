"""From a spec to the form and back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.expand import expand
from mcpfleet.apps.console.form import Row, apply_form, to_form
from mcpfleet.apps.console.views import manager

TEXT = st.text(' \n\r$()[]",ab', max_size=8)


def reference(name, secret):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(TEXT, max_size=3), TEXT, TEXT)
def test_only_the_edited_field_changes(args, header, value):
    spec = {"command": "x", "args": args, "headers": {"A": header}, "env": [{"name": "B", "value": value}]}
    spec["tools"] = None  # As server-side apply leaves an emptied object.
    form = to_form(spec)
    form.fields["limits.perCaller.callsInFlight"] = "3"
    assert apply_form(spec, form) == (spec | {"limits": {"perCaller": {"callsInFlight": 3}}}, {})


@pytest.mark.parametrize("odd", ["", " padded ", "two\nlines", "$$$$", '["a"]'])
def test_editing_one_argument_keeps_the_others(odd):
    spec = {"command": "x", "args": [odd, "old"]}
    form = to_form(spec)
    form.fields["args"] = form.fields["args"].replace("old", "new")
    args = apply_form(spec, form)[0]["args"]
    assert [expand(arg, {}) for arg in args] == [expand(odd, {}), "new"]


def test_a_new_credential_replaces_the_old_and_its_variable():
    spec = {"url": "https://a", "headers": {"Authorization": "Bearer $(OLD)"}, "env": [reference("OLD", "s")]}
    form = to_form(spec)
    form.headers = [Row("Authorization", "Bearer hush")]
    saved, credentials = apply_form(spec, form)
    assert saved["headers"] == {"Authorization": "Bearer $(AUTHORIZATION)"}
    assert [each["name"] for each in saved["env"]] == ["AUTHORIZATION"]
    assert credentials == {"AUTHORIZATION": "hush"}


def test_clearing_a_field_removes_its_empty_groups():
    spec = {"url": "https://a", "limits": {"perCaller": {"callsInFlight": 3}}}
    form = to_form(spec)
    form.fields["limits.perCaller.callsInFlight"] = ""
    assert apply_form(spec, form)[0] == {"url": "https://a"}


@pytest.mark.parametrize(
    ("metadata", "tool"),
    [
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, "Flux"),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "a", "app.kubernetes.io/managed-by": "Helm"}}, "Flux"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        ({"labels": {"app.kubernetes.io/managed-by": "Helm"}}, "Helm"),
        ({"labels": {"app.kubernetes.io/managed-by": "us"}, "managedFields": [{"manager": "kubectl"}]}, None),
    ],
)
def test_who_manages_a_resource(metadata, tool):
    assert manager({"metadata": metadata}) == tool
