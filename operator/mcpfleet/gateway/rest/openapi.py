"""The OpenAPI description of the REST views. ServiceInfo's schema comes from its class."""

from functools import cache

import msgspec

from mcpfleet import __version__
from mcpfleet.api.info import Json, ServiceInfo
from mcpfleet.api.login import LoginState
from mcpfleet.api.names import AUDIENCE, DNS_LABEL

_TEXT, _FLAG, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
_LABEL = {"type": "string", "pattern": f"^{DNS_LABEL}$"}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _parameter(name: str, place: str, description: str, schema: Json) -> Json:
    return {
        "name": name,
        "in": place,
        "required": place == "path",
        "description": description,
        "schema": schema,
    }


def _response(description: str, data: Json) -> Json:
    envelope = _record(success=_FLAG, data=data, message=_TEXT)
    return {"description": description, "content": {"application/json": {"schema": envelope}}}


def _operation(name: str, summary: str, grant: str, data: Json, *parameters: Json) -> Json:
    return {
        "operationId": name,
        "summary": summary,
        "description": f"Takes the RBAC grant {grant}.",
        "parameters": list(parameters),
        "responses": {"200": _response(summary, data), "default": {"$ref": "#/components/responses/Refusal"}},
    }


def _schemas() -> Json:
    _, schemas = msgspec.json.schema_components([ServiceInfo], ref_template="#/components/schemas/{name}")
    info = schemas["ServiceInfo"]
    info["properties"]["transport"] = info["properties"]["transport_type"]
    info["properties"]["history"] = _array(_record(time={"type": "number"}, ms={"type": "number"}, ok=_FLAG))
    info["required"].append("transport")
    step = _record(
        name=_TEXT, ok={"type": ["boolean", "null"]}, detail=_TEXT, ms={"type": ["number", "null"]}
    )
    return schemas | {
        "Manifest": _record(metadata=_OBJECT, status=_OBJECT, live=_OBJECT),
        "Check": _record(ok=_FLAG, steps=_array(step)),
        "ServedTools": _record(service_name=_TEXT, tools=_array(_OBJECT)),
        "OfferedTool": _record(name=_TEXT, digest=_TEXT, drifted=_FLAG, definition=_OBJECT),
    }


def _access_paths(namespace: Json, call: str) -> Json:
    def query(**descriptions: str) -> list[Json]:
        return [_parameter(name, "query", text, _TEXT) for name, text in descriptions.items()]

    question = query(
        tool="The tool's name.",
        arguments="The call's arguments as JSON, for rules with a condition.",
        user="Someone else to ask about. This takes update on mcpservices.",
        groups="That user's groups, one to a line.",
    )
    answer = _record(answer={"enum": ["yes", "no", "with approval", "depends"]}, reasons=_array(_TEXT))
    approval = _record(name=_TEXT, caller=_TEXT, tool=_TEXT, arguments=_TEXT, phase=_TEXT, may_decide=_FLAG)
    decision = [namespace, _parameter("name", "path", "The McpApproval.", _LABEL)]
    decision += query(reason="What to tell the caller.", uid="Decide only if the approval has this uid.")
    can_i = _operation("canI", "Whether a tool may be called", call, answer, namespace, *question)
    listing = _operation("listApprovals", "Approvals that concern you", call, _array(approval), namespace)
    agents = _array(_record(namespace=_LABEL, services=_array(_record(name=_LABEL, tools=_array(_TEXT)))))
    identity, anyone = (
        _record(user=_TEXT, groups=_array(_TEXT), agents=agents),
        {"description": "Takes no grant."},
    )
    everywhere = _operation("whoAmI", "Who you are, and what you may use", call, identity)
    within = _operation("whoAmIIn", "Who you are, and what you may use here", call, identity, namespace)
    return {
        "/whoami": {"get": everywhere | anyone},
        "/agents/{namespace}/whoami": {"get": within | anyone},
        "/agents/{namespace}/can-i": {"get": can_i},
        "/agents/{namespace}/approvals": {"get": listing},
    } | {
        f"/agents/{{namespace}}/approvals/{{name}}/{action}": {
            "post": _operation(action, f"{action.title()} a waiting call", call, approval, *decision)
        }
        for action in ("approve", "deny")
    }


def _activity_paths(namespace: Json, name: Json) -> Json:
    def query(schema: Json, **descriptions: str) -> list[Json]:
        return [_parameter(key, "query", text, schema) for key, text in descriptions.items()]

    count, number = {"type": "integer"}, {"type": "number"}
    text_or_null, number_or_null = {"type": ["string", "null"]}, {"type": ["number", "null"]}
    call = _record(
        **dict.fromkeys(("id", "time", "method", "caller", "outcome"), _TEXT),
        **dict.fromkeys(("service", "name", "reason"), text_or_null),
        **dict.fromkeys(("totalMs", "waitingMs", "serverMs", "gatewayMs"), number),
        failed=_FLAG,
    )
    last = {"oneOf": [call, {"type": "null"}]}
    summary = _record(
        count=count, failed=count, medianMs=number_or_null, p95Ms=number_or_null, lastFailure=last
    )
    calls = _record(calls=_array(call), summary=summary, missingReplicas=count)
    filters = query(_FLAG, slow="Only calls of a second or more.", failed="Only calls that failed.")
    filters += query(count, limit="How many of the last calls to give.")
    log = _record(lines=_array(_TEXT), note=text_or_null, cursor=_TEXT)
    part = query(_FLAG, previous="The run before the last restart.")
    part += query(count, tail="How many of the last lines to give.", after="An earlier answer's cursor.")
    get, update, service = (
        "get on mcpservices",
        "update on mcpservices",
        "/agents/{namespace}/services/{name}",
    )
    of_agent = _operation("listCalls", "An agent's recent calls", get, calls, namespace, *filters)
    of_one = _operation("listServiceCalls", "A service's recent calls", get, calls, namespace, name, *filters)
    logs = _operation("getLog", "A server's stderr, under --local", update, log, namespace, name, *part)
    return {
        "/agents/{namespace}/calls": {"get": of_agent},
        f"{service}/calls": {"get": of_one},
        f"{service}/logs": {"get": logs},
    }


def _login_paths(namespace: Json, name: Json, call: str) -> Json:
    def action(path: str, operation: str, summary: str, data: Json, **query: str) -> Json:
        parameters = [_parameter(key, "query", text, _TEXT) for key, text in query.items()]
        described = _operation(operation, summary, call, data, namespace, name, *parameters)
        return {f"/agents/{{namespace}}/services/{{name}}/{path}": {"post": described}}

    fields: dict[str, Json] = {
        "service": _TEXT,
        "caller": _TEXT,
        "state": {"enum": list(LoginState)},
        "server": _TEXT,
        "url": _TEXT,
    }
    login, begun = _record(**fields), _record(**fields, authorization_url=_TEXT, ticket=_TEXT)
    listing = _operation("listLogins", "Your own logins to servers", call, _array(login), namespace)
    begin = {"redirect_uri": "An http URL on your own machine.", "scope": "More scopes to ask for."}
    answer = dict.fromkeys(("code", "state", "iss", "error"), "As the issuer sent it to the redirect URI.")
    return {
        "/agents/{namespace}/logins": {"get": listing},
        **action("login", "beginLogin", "Begin your own login", begun, **begin),
        **action(
            "login/complete", "completeLogin", "Complete it", login, ticket="From beginLogin.", **answer
        ),
        **action("logout", "logOut", "Remove your own login", _record(**fields, removed=_FLAG)),
    }


def _paths() -> Json:
    namespace = _parameter("namespace", "path", "The agent.", _LABEL)
    name = _parameter("name", "path", "The McpService.", _LABEL)
    forms = {"enum": ["info", "manifest", "status"], "default": "info"}
    form = _parameter(
        "as", "query", "ServiceInfo, the resource with its live status, or that without spec.", forms
    )
    within = _parameter("service", "query", "Only this service's tools.", _LABEL)
    called = _parameter("name", "query", "Only the tool that a call of this name would run.", _TEXT)
    service = {"oneOf": [_ref("ServiceInfo"), _ref("Manifest")]}
    get, list_, call = "get on mcpservices", "list on mcpservices", "create on mcpservices/call"
    store = _operation(
        "listStoreServices", "The services of every readable namespace", list_, _array(service), form
    )
    agent = _operation("listAgentServices", "An agent's services", list_, _array(service), namespace, form)
    one = _operation("getService", "One service, with its recent checks", get, service, namespace, name, form)
    check = _operation(
        "checkService", "A test of the connection, step by step", get, _ref("Check"), namespace, name
    )
    served, offered = _array(_ref("ServedTools")), _array(_ref("OfferedTool"))
    tools = _operation("listTools", "An agent's tools, by service", call, served, namespace, within, called)
    offer = _operation(
        "listOfferedTools", "What a server offers", f"{get} and {call}", offered, namespace, name
    )
    words = _parameter("query", "query", "What the tool should do.", _TEXT)
    limit = _parameter("limit", "query", "The most tools to give.", {"type": "integer"})
    search = _operation(
        "searchTools", "Tools that fit, best first", call, served, namespace, words, limit, within
    )
    names = _operation("listCallable", "The services that may be called", call, _array(_LABEL), namespace)
    manifests = _array(_record(metadata=_OBJECT, spec=_OBJECT))
    classes = _operation("listClasses", "The approved servers", list_, manifests, namespace)
    return {
        "/agents/{namespace}/classes": {"get": classes},
        "/store/services": {"get": store},
        "/agents/{namespace}/services": {"get": agent},
        "/agents/{namespace}/services/{name}": {"get": one},
        "/agents/{namespace}/services/{name}/check": {"post": check},
        "/agents/{namespace}/services/{name}/tools": {"get": offer},
        "/agents/{namespace}/tools": {"get": tools},
        "/agents/{namespace}/callable": {"get": names},
        "/agents/{namespace}/search": {"get": search},
        **_access_paths(namespace, call),
        **_activity_paths(namespace, name),
        **_login_paths(namespace, name, call),
    }


@cache
def document() -> Json:
    token = f"A token from `mcpfleet token`, or a ServiceAccount's with the audience {AUDIENCE}."
    return {
        "openapi": "3.1.0",
        "info": {"title": "mcpfleet gateway", "version": __version__},
        "security": [{"token": []}],
        "paths": _paths(),
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": token}},
            "responses": {"Refusal": _response("The message names the cause.", {"type": ["object", "null"]})},
            "schemas": _schemas(),
        },
    }
