"""What the pages show of a service."""

import json
import shlex
from typing import Any

from mcpfleet.api import names
from mcpfleet.api.info import Json, ServiceInfo
from mcpfleet.apps.console.editing import holds_credential
from mcpfleet.apps.console.messages import reworded
from mcpfleet.configs.manifests import to_yaml
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk.results import ToolInfo, ToolResult

# In this order, because Flux and Argo CD install charts too.
_MANAGERS = {
    "Flux": ("kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "kustomize-controller"),
    "Argo CD": ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "argocd-controller"),
    "Helm": ("meta.helm.sh/", "app.kubernetes.io/managed-by=Helm"),
}
_NOT_FOR_GIT = (
    *(
        names.RESTARTED_AT,
        names.REFRESHED_AT,
        names.SUSPENDED,
        names.ORIGINAL_AGENT,
        "kubectl.kubernetes.io/",
    ),
    *(mark for marks in _MANAGERS.values() for mark in marks),
)


def row(info: ServiceInfo) -> Json:
    owner = info.config.get("serviceRef")
    return {
        "namespace": info.namespace,
        "id": info.resource_name,
        "agent": info.agent_id,
        "name": info.name,
        "displayName": info.display_name,
        "state": info.status,
        "reason": info.reason,
        "error": info.state_metadata.error_message,
        "transport": info.transport_type,
        "tools": info.tool_count,
        "latency": info.state_metadata.response_time if info.ready else None,
        "drifted": bool(info.drifted),
        "pinned": "pins" in (info.config.get("tools") or {}),
        "perCaller": info.config.get("session") == "PerCaller",
        "needsLogin": not owner and info.reason in ("LoginRequired", "LoginExpired"),
        "personalLogin": bool(((info.config.get("auth") or {}).get("login") or {}).get("perCaller")),
        "hasApprovers": has_approvers(info.config),
        "className": info.config.get("className"),
        "owner": owner and {"namespace": owner["namespace"], "id": owner["name"]},
    }


def detail(info: ServiceInfo, resource: Object) -> Json:
    spec, metadata = resource["spec"], resource["metadata"]
    return row(info) | {
        "info": info.to_dict(),
        "spec": spec,
        "exposed": holds_credential(spec),
        "notLive": reworded(resource["notLive"]["message"]) if "notLive" in resource else None,
        "suspended": names.is_suspended(spec.get("suspend", False), metadata.get("annotations", {})),
        "commandLine": shlex.join([*filter(None, [info.command]), *info.args]),
        "uid": metadata["uid"],
        "generation": metadata["generation"],
        "classVersion": resource.get("status", {}).get("classVersion"),
        "changed": _last_changed(resource),
        "manager": manager(resource),
        "manifest": to_yaml([_for_git(resource)]),
    }


def has_approvers(spec: Json) -> bool:
    return any(rule.get("approvers") for rule in spec.get("access") or ())


def service_class(resource: Object) -> Json:
    spec = resource["spec"]
    return {
        "name": resource["metadata"]["name"],
        "version": resource["metadata"]["generation"],
        "description": spec.get("description"),
        "variables": spec.get("variables", []),
        "access": spec["template"].get("access"),
    }


def manager(resource: Object) -> str | None:
    """The tool that will revert an edit."""
    metadata = resource["metadata"]
    tags = metadata.get("labels", {}) | metadata.get("annotations", {})
    marks = [f"{key}={value}" for key, value in tags.items()]
    marks += [entry.get("manager", "") for entry in metadata.get("managedFields", [])]
    return next(
        (tool for tool, own in _MANAGERS.items() if any(mark.startswith(own) for mark in marks)), None
    )


def event(source: Object) -> Json:
    series = source.get("series") or {}
    times = (series.get("lastObservedTime"), source.get("lastTimestamp"), source.get("eventTime"))
    return {
        "time": next(filter(None, times), source["metadata"]["creationTimestamp"]),
        "count": series.get("count") or source.get("count") or 1,
    } | {key: source.get(key) for key in ("type", "reason", "message")}


def found_tool(tool: ToolInfo) -> Json:
    """The definition has the tool's name within its service, where the console calls it."""
    return {
        "name": tool.name,
        "service": {"namespace": tool.namespace, "id": tool.service, "name": tool.service_name},
        "definition": tool.definition | {"name": tool.tool_name},
    }


def result(outcome: ToolResult) -> Json:
    structured = outcome.structured_content
    return {
        "isError": outcome.is_error,
        "refusal": outcome.error,
        "content": outcome.content,
        # As text, because a browser would round large integers.
        "structured": None if structured is None else json.dumps(structured, indent=2, ensure_ascii=False),
    }


def prompt(answer: Json) -> Json:
    """A prompt's messages as the blocks of a result, each with its role."""
    messages = [each for each in _objects(answer.get("messages")) if isinstance(each.get("content"), dict)]
    return {"content": [each["content"] | {"role": each.get("role")} for each in messages]}


def contents(answer: Json) -> Json:
    return {"content": _objects(answer.get("contents"))}


def _objects(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _last_changed(resource: Object) -> str | None:
    entries = resource["metadata"].get("managedFields", [])
    return max(
        (each.get("time", "") for each in entries if "f:spec" in each.get("fieldsV1", {})), default=None
    )


def _for_git(resource: Object) -> Object:
    """It names no namespace, so that it applies in any."""
    stored = resource["metadata"]
    metadata = {"name": stored["name"]}
    for part in ("labels", "annotations"):
        tags = stored.get(part, {}).items()
        if kept := {key: value for key, value in tags if not f"{key}={value}".startswith(_NOT_FOR_GIT)}:
            metadata[part] = kept
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": metadata,
        "spec": resource["spec"],
    }
