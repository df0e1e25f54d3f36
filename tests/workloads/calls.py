"""Requests to an operator, from a client that never retries."""

import json

from tests.e2e.programs.caller import request_for
from tests.support.operators import http


def post(operator, namespace, token, tool, arguments=None, method="tools/call", **params):
    body, headers = request_for(tool, arguments or {}, token)
    message = json.loads(body) | {"method": method}
    message["params"] |= params
    headers |= {"Mcp-Method": method}
    return http.post(operator.endpoint(namespace), json=message, headers=headers).json()


def call(operator, namespace, token, tool, **arguments):
    """The value from a tool of the plain server."""
    reply = post(operator, namespace, token, tool, arguments)
    assert "result" in reply and not reply["result"].get("isError"), reply
    return json.loads(reply["result"]["content"][0]["text"])


def listed(operator, namespace, token):
    return {
        tool["name"] for tool in post(operator, namespace, token, "-", method="tools/list")["result"]["tools"]
    }
