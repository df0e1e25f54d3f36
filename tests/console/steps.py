"""What a user does on a page, by the names that a screen reader would give."""

import base64
import json

from tests.support.tools import AXE, npm_packages

MARKUP = '<img src=x onerror="window.pwned=1"><script>window.pwned=1</script>'


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def field(scope, label):
    return scope.get_by_label(label, exact=True)


def fill(scope, values):
    for label, value in values.items():
        field(scope, label).fill(str(value))


def state(page):
    return page.locator(".heading .state")


def rows(page):
    return page.locator("tr:has(th[scope=row])")


def result(page):
    return page.get_by_role("region", name="Result")


def call(page, arguments=None):
    fill(page, arguments or {})
    press(page, "Call tool")
    return result(page)


def structured(page):
    return json.loads(field(page, "the structured result").text_content())


def toast(page):
    return page.locator(".toasts")


def accessibility_faults(page):
    if not page.evaluate("'axe' in window"):
        page.evaluate((npm_packages(AXE) / "axe-core/axe.min.js").read_text())
    page.evaluate("Promise.allSettled(document.getAnimations().map((each) => each.finished))")
    audit = page.evaluate("axe.run({runOnly: ['wcag2a', 'wcag2aa', 'wcag21aa'], preload: false})")
    return [(rule["id"], node["html"]) for rule in audit["violations"] for node in rule["nodes"]]


def secret_values(namespace):
    secrets = namespace.cluster.request("GET", f"/api/v1/namespaces/{namespace}/secrets")["items"]
    return sorted(base64.b64decode(value).decode() for each in secrets for value in each["data"].values())


def from_secret(variable, secret, key="token"):
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
