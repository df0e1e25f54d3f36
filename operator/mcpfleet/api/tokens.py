"""A kubeconfig user's gateway token, and the McpToken by which the API server vouches for it.

The client makes a random token, and creates an McpToken that holds the user's identity and is named by the
token's digest. The admission policy below admits only the identity of the object's author.
"""

import hashlib
import re
import secrets
from typing import Any

from mcpfleet.api.names import DNS_LABEL, GROUP

PREFIX = "mcpk_"
LONGEST_SECONDS = 3600
POLICY_NAME = f"mcptokens.{GROUP}"
"""The name of both the ValidatingAdmissionPolicy and its binding."""

_FORMAT = re.compile(f"{PREFIX}(?P<namespace>{DNS_LABEL})_[0-9a-f]{{32}}_[0-9a-f]{{64}}")
_AUTHOR = "request.userInfo"

SPEC_SCHEMA: dict[str, Any] = {
    "type": "object",
    "description": "Whose token it is, as `kubectl auth whoami` shows them.",
    "required": ["user", "uid", "groups", "expirationSeconds"],
    "properties": {
        "user": {"type": "string", "description": "The user's name."},
        "uid": {"type": "string", "description": "The user's uid, which may be empty."},
        "groups": {"type": "array", "items": {"type": "string"}, "description": "All the user's groups."},
        "expirationSeconds": {
            "type": "integer",
            "minimum": 1,
            "maximum": LONGEST_SECONDS,
            "description": "How long the token lasts, from the creation of this object.",
        },
    },
    "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "an McpToken cannot be changed"}],
}

# The operator compares the stored specs with these two, so the API server's defaults are written out.
POLICY_SPEC: dict[str, Any] = {
    "failurePolicy": "Fail",
    "matchConstraints": {
        "matchPolicy": "Equivalent",
        "namespaceSelector": {},
        "objectSelector": {},
        "resourceRules": [
            {
                "apiGroups": [GROUP],
                "apiVersions": ["*"],
                "operations": ["CREATE"],
                "resources": ["mcptokens"],
                "scope": "*",
            }
        ],
    },
    "validations": [
        {
            "expression": f"object.spec.user == {_AUTHOR}.username"
            f" && object.spec.uid == (has({_AUTHOR}.uid) ? {_AUTHOR}.uid : '')",
            "message": "spec.user and spec.uid must be your own",
        },
        # Leaving a group out could avoid a rule that asks approval of that group's calls.
        {
            "expression": f"object.spec.groups == {_AUTHOR}.groups"
            f" || sets.equivalent(object.spec.groups, {_AUTHOR}.groups)",
            "message": "spec.groups must be exactly your own",
        },
        {
            "expression": f"'system:authenticated' in {_AUTHOR}.groups",
            "message": "an anonymous user gets no token",
        },
    ],
}
BINDING_SPEC: dict[str, Any] = {"policyName": POLICY_NAME, "validationActions": ["Deny"]}


def new_token(namespace: str, user: str) -> str:
    return f"{_start(namespace, user)}{secrets.token_hex(32)}"


def key_of_token(token: str) -> tuple[str, str] | None:
    """The namespace and name of the token's McpToken. None when the token is malformed."""
    match = _FORMAT.fullmatch(token)
    return (match["namespace"], _digest(token)) if match else None


def is_made_for(token: str, namespace: str, user: str) -> bool:
    """A token names its user, so that nobody else can take it over with an McpToken of the same name."""
    return token.startswith(_start(namespace, user))


def token_manifest(token: str, user_info: dict[str, Any], seconds: int) -> dict[str, Any]:
    """`user_info` is that of a SelfSubjectReview."""
    spec = {
        "user": user_info["username"],
        "uid": user_info.get("uid", ""),
        "groups": user_info.get("groups", []),
        "expirationSeconds": seconds,
    }
    return {"metadata": {"name": _digest(token)}, "spec": spec}


def _start(namespace: str, user: str) -> str:
    return f"{PREFIX}{namespace}_{_digest(user)[:32]}_"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
