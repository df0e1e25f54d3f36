"""Laying a podTemplate over our Pod, much as a strategic merge patch does."""

from typing import Any

from mcpfleet.runtime.failure import Failure

# The field that tells the items of a list apart. Other lists are replaced.
_ITEM_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# These have one source or handler each, so that half of ours and half of theirs would be invalid.
_TAKEN_WHOLE = {"env", "volumes", "volumeMounts", "startupProbe", "readinessProbe"}


def merge(ours: Any, theirs: Any, path: str = "podTemplate") -> Any:
    """Theirs wins, and null removes a field. Raises `Failure` where the shapes differ."""
    field = path.rpartition(".")[2]
    if isinstance(ours, dict) and field not in _TAKEN_WHOLE:
        if not isinstance(theirs, dict):
            raise _invalid(f"{path} must be a mapping")
        merged = ours | {key: merge(ours.get(key), value, f"{path}.{key}") for key, value in _set(theirs)}
        return {key: value for key, value in merged.items() if theirs.get(key, value) is not None}
    if isinstance(ours, list) and not isinstance(theirs, list):
        raise _invalid(f"{path} must be a list")
    if isinstance(ours, list) and field in _ITEM_KEYS:
        return _merge_items(ours, theirs, _ITEM_KEYS[field], path)
    return ours + theirs if ours and field == "envFrom" else theirs


def _set(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, value) for key, value in mapping.items() if value is not None]


def _merge_items(ours: list[Any], theirs: list[Any], key: str, path: str) -> list[Any]:
    items: dict[str | int, Any] = {}
    for item in (*ours, *theirs):
        if not isinstance(item, dict) or not isinstance(item.get(key), str | int):
            raise _invalid(f"each item of {path} needs a {key}")
        items[item[key]] = merge(items.get(item[key]), item, path)
    return list(items.values())


def _invalid(problem: str) -> Failure:
    return Failure("InvalidPodTemplate", f"{problem}. Write podTemplate like a Deployment's template.")
