"""From a spec to the form and back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.expand import expand
from mcpfleet.apps.console.editing import apply_form, holds_credential
from mcpfleet.apps.console.form import Form, Row, shown, spelled, to_form
from mcpfleet.apps.console.merging import merge
from mcpfleet.apps.console.views import manager

UUID = "3f2b8c1e-7d4a-4e9b-a6c5-0d1e2f3a4b5c"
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
    assert args == [odd, "new"]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(TEXT)
def test_a_text_means_the_same_after_it_was_shown(stored):
    assert expand(spelled(shown(stored)), {"a": "x"}) == expand(stored, {"a": "x"})


def test_typed_arguments_are_saved_as_typed_and_only_credentials_move():
    typed = [" edges ", "$$(MODE)", "$(MODE)", "a$$b", "--path", "exports/Q3Report2025Final notes"]
    typed += ["--session", "main", "--project-id", UUID, "--password", "ab$(cd)efgh"]
    form = Form({"command": "x", "args": "\n".join(typed)}, env=[Row("MODE", "fast")])
    spec, credentials = apply_form({}, form)
    assert credentials == {"MCPFLEET_SECRET_PASSWORD": "ab$(cd)efgh"}
    received = [expand(arg, credentials | {"MODE": "fast"}) for arg in spec["args"]]
    assert received == [" edges ", "$(MODE)", "fast", *typed[3:]]

    form = to_form(spec)
    form.fields["args"] = "--verbose"
    assert apply_form(spec, form)[0]["env"] == [{"name": "MODE", "value": "fast"}]


def test_the_user_decides_what_is_a_secret():
    env = [Row("API_KEY", "public", secret=False), Row("NOTE", "a$(B)\nc ", secret=True), Row("B", "b")]
    form = Form({"command": "x", "args": "--token\nexample"}, env=env, verbatim=True)
    spec, credentials = apply_form({}, form)
    assert (spec["args"], spec["env"][0]["value"]) == (["--token", "example"], "public")
    assert credentials == {"NOTE": "a$(B)\nc "}


@pytest.mark.parametrize(
    ("typed", "header", "value"),
    [("Bearer y", "Bearer $(T)", "y"), ("Basic y", "Basic $(T)", "y"), ("a$(T)b", "$(T)", "a$(T)b")],
)
def test_a_secret_header_is_one_row_and_is_sent_as_typed(typed, header, value):
    spec = {"url": "https://a", "headers": {"A": "Bearer $(T)"}, "env": [reference("T", "s")]}
    form = to_form(spec)
    assert (form.env, form.headers[0].secret, holds_credential(spec)) == ([], True, False)
    assert apply_form(spec, form) == (spec, {})
    form.headers[0].value = typed
    assert apply_form(spec, form) == (spec | {"headers": {"A": header}}, {"T": value})


def test_each_header_that_is_marked_secret_gets_a_variable_of_its_own():
    headers = [Row(name, "true", secret=True) for name in ("X-One", "X-Two")]
    spec, credentials = apply_form({}, Form({"url": "https://a"}, headers))
    assert spec["headers"] == {"X-One": "$(X_ONE_SECRET)", "X-Two": "$(X_TWO_SECRET)"}
    assert credentials == {"X_ONE_SECRET": "true", "X_TWO_SECRET": "true"}


def test_changes_that_do_not_overlap_are_merged():
    base = Form({"url": "a", "description": "a"}, [Row("Gone", "1"), Row("Both", "1")])
    mine = Form({"url": "b", "description": "a", "image": ""}, [Row("Both", "2"), Row("Mine", "1")])
    theirs = Form({"url": "a", "image": "c"}, [Row("Gone", "1"), Row("Both", "3"), Row("Theirs", "1")])
    merged = merge(base, mine, theirs)
    assert [(each.name, each.theirs) for each in merged.overlaps] == [("Both", Row("Both", "3"))]
    assert merged.mine == Form(
        {"url": "b", "image": "c"}, [Row("Both", "2"), Row("Theirs", "1"), Row("Mine", "1")]
    )
    assert merged.theirs.headers == [Row("Both", "3"), Row("Theirs", "1"), Row("Mine", "1")]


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


def test_a_service_of_a_class_gets_no_variable_that_was_not_typed():
    stored, url = {"className": "database", "access": []}, "postgres://ann:hunter2hunter2@db/app"
    spec, credentials = apply_form(stored, Form(env=[Row("DATABASE", url), Row("MODE", "fast")]))
    assert credentials == {"DATABASE": url}
    assert spec == stored | {"env": [{"name": "DATABASE"}, {"name": "MODE", "value": "fast"}]}
