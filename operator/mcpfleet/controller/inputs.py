"""A spec's variables, URL, headers and certificates, given the objects that it refers to. No I/O."""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence

from yarl import URL

from mcpfleet.api.credentials import Credential, credentials_in, is_credential_name, with_flags
from mcpfleet.api.expand import expand, referenced
from mcpfleet.api.references import EnvFrom, ObjectRef, ValueSource
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.resource import UnusableSpec
from mcpfleet.controller.sources import Reference
from mcpfleet.kube.kinds import CONFIG_MAP, SECRET, Kind, Object
from mcpfleet.net.tls import TlsMaterial

MAX_EXPANDED = 4 * 2**20
"""Characters in all of one service's variables and expansions, which can otherwise double at each step."""
MAX_VARIABLES = 2000
"""Each value is searched for in every message that is shown."""
_MAX_EXAMINED = 128 * 2**10
"""Characters of one service's settings that are searched for the credentials within them."""
_MAX_LINE = 64 * 2**10
_NOT_ONE_LINE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_SHELL_STYLE = re.compile(r"(?<!\$)\$\{(\w+)\}")
_ONE_REFERENCE = re.compile(r"\$\([^)]*\)")
_PADDING = "\ufeff\r\n"


def _whole(source: EnvFrom) -> tuple[Kind, ObjectRef]:
    return (
        (SECRET, source.secret_ref) if source.secret_ref else (CONFIG_MAP, _required(source.config_map_ref))
    )


def _single(source: ValueSource) -> tuple[Kind, ObjectRef, str]:
    reference = source.secret_key_ref or source.config_map_key_ref
    return (
        SECRET if source.secret_key_ref else CONFIG_MAP,
        _required(reference),
        reference.key if reference else "",
    )


def _required(reference: ObjectRef | None) -> ObjectRef:
    if reference is None:
        raise UnusableSpec("InvalidSpec", "A reference names neither a Secret nor a ConfigMap.", stalled=True)
    return reference


def references(spec: McpServiceSpec, name: str, mounted: Sequence[EnvFrom]) -> Iterator[Reference]:
    singles = [*(variable.value_from for variable in spec.env), spec.tls.ca_from if spec.tls else None]
    for kind, reference, _ in map(_single, filter(None, singles)):
        yield kind, reference.name
    for kind, reference in map(_whole, [*spec.env_from, *mounted]):
        yield kind, reference.name
    if spec.tls and spec.tls.client_cert_secret_name:
        yield SECRET, spec.tls.client_cert_secret_name
    if spec.auth:
        yield SECRET, spec.auth.secret_name(name)


class Inputs:
    """Every method may raise `UnusableSpec`, whose message holds names and never a value."""

    def __init__(self, spec: McpServiceSpec, objects: Mapping[Reference, Object | None]) -> None:
        self.variables: dict[str, str] = {}
        self.secrets: set[str] = set()
        self._spec = spec
        self._objects = objects
        self._room = MAX_EXPANDED

    def read_variables(self) -> None:
        """Reads envFrom, and then env in order, as the kubelet does."""
        for source in self._spec.env_from:
            for name, value in self._values(*_whole(source)).items():
                self.variables[source.prefix + name] = value
        for variable in self._spec.env:
            if variable.value_from is None:
                self.variables[variable.name] = self._expand(variable.value or "", self.variables)
            elif (found := self._value(*_single(variable.value_from))) is not None:
                self.variables[variable.name] = found
        self._bound()

    def digest(self, mounted: Sequence[EnvFrom]) -> str:
        """A hash that changes with any value that a Pod would get."""
        contents: list[object] = [self.variables]
        for kind, reference in map(_whole, mounted):
            contents += (
                self._values(kind, reference),
                (self._objects[kind, reference.name] or {}).get("binaryData"),
            )
        self._bound()
        return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()

    def credentials(self, mounted: Sequence[EnvFrom]) -> tuple[Credential, ...]:
        """The credentials among all that the server is given, whether or not a Secret holds them."""
        room_to_expand, room, found = self._room, _MAX_EXAMINED, set()
        settings = {(name, text.strip(_PADDING + " \t")) for name, text in self._settings(mounted)}
        self._room = room_to_expand  # The same texts are expanded again for use.
        for name, text in sorted(settings, key=lambda setting: (len(setting[1]), setting)):
            room -= len(text)
            if room >= 0:
                found |= credentials_in(text, name, from_secret=text in self.secrets)
            elif text in self.secrets or is_credential_name(name):
                found.add(Credential(name, text))
        if len(found) > 2 * MAX_VARIABLES:
            message = f"The spec refers to more than {2 * MAX_VARIABLES:,} credentials. Use fewer."
            raise UnusableSpec("InvalidValue", message, stalled=True)
        return tuple(sorted(credential for credential in found if credential.value))

    def _settings(self, mounted: Sequence[EnvFrom]) -> Iterator[tuple[str, str]]:
        """Each value with its name. One that has several, such as a key's and a header's, comes with each."""
        spec, variables = self._spec, self.variables
        yield from variables.items()
        for variable in spec.env:
            reference = variable.value_from and variable.value_from.secret_key_ref
            if reference and is_credential_name(reference.key):
                yield reference.key, variables.get(variable.name, "")
        for kind, source in map(_whole, mounted):
            yield from self._values(kind, source).items() if kind is SECRET else ()
        self._bound()
        for name, template in (*spec.headers.items(), ("", spec.url or ""), *with_flags(spec.args)):
            trimmed = {
                it: variables[it].strip(_PADDING) for it in set(referenced(template)) if it in variables
            }
            # An argument that is only a variable has been judged under the variable's name.
            if is_credential_name(name) or not _ONE_REFERENCE.fullmatch(template):
                yield name, self._expand(template, trimmed)

    def args(self) -> list[str]:
        return [self._expand(argument, self.variables) for argument in self._spec.args]

    def url(self) -> str:
        text = self._one_line("url", self._spec.url or "")
        try:
            url = URL(text)
            usable = url.scheme in ("http", "https") and bool(url.host) and " " not in text
        except ValueError:
            usable = False
        if not usable:
            message = "url must expand to http:// or https://, a host and a valid port, with no spaces."
            raise UnusableSpec("InvalidUrl", message, stalled=True)
        return text

    def headers(self) -> dict[str, str]:
        return {name: self._one_line(f"headers.{name}", text) for name, text in self._spec.headers.items()}

    def tls(self) -> TlsMaterial | None:
        tls = self._spec.tls
        if tls is None:
            return None
        ca = self._value(*_single(tls.ca_from)) if tls.ca_from else None
        if tls.client_cert_secret_name is None:
            return TlsMaterial(ca)
        secret = ObjectRef(name=tls.client_cert_secret_name)
        return TlsMaterial(ca, self._value(SECRET, secret, "tls.crt"), self._value(SECRET, secret, "tls.key"))

    def _one_line(self, field: str, template: str) -> str:
        for name in _SHELL_STYLE.findall(template):
            if name in self.variables:
                message = f"{field} has ${{{name}}}, which does not expand. Write $({name})."
                raise UnusableSpec("UndefinedVariable", message, stalled=True)
        for name in referenced(template):
            if name not in self.variables:
                message = (
                    f"{field} uses $({name}), which env does not define. Define it, or write $$({name})."
                )
                raise UnusableSpec("UndefinedVariable", message, stalled=True)
        # `echo` and editors leave a newline or a byte order mark that nobody meant to send.
        trimmed = {name: self.variables[name].strip(_PADDING) for name in set(referenced(template))}
        text = self._expand(template, trimmed).strip(_PADDING + " \t")
        if _NOT_ONE_LINE.search(text) or len(text) > _MAX_LINE:
            used = "".join(f" Check the value of {name}." for name in sorted(trimmed)[:3])
            message = f"{field} must expand to one line of UTF-8 text, of 64 KiB at most.{used}"
            raise UnusableSpec("InvalidValue", message, stalled=True)
        return text

    def _expand(self, template: str, variables: Mapping[str, str]) -> str:
        self._spend(len(template) + sum(len(variables.get(name, "")) for name in referenced(template)))
        return expand(template, variables)

    def _bound(self) -> None:
        if max(len(self.variables), len(self.secrets)) > MAX_VARIABLES:
            message = f"The spec refers to more than {MAX_VARIABLES:,} values. Use Secrets with fewer keys."
            raise UnusableSpec("InvalidValue", message, stalled=True)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            message = "env, args, url and headers expand to more than 4 MiB. Use fewer or smaller values."
            raise UnusableSpec("InvalidValue", message, stalled=True)

    def _stored(self, kind: Kind, reference: ObjectRef) -> Mapping[str, str]:
        found = self._objects[kind, reference.name]
        if found is None and not reference.optional:
            message = (
                f"The {kind.kind} {reference.name} is not in this namespace. Create it; it is used at once."
            )
            raise UnusableSpec(f"{kind.kind}NotFound", message)
        return (found or {}).get("data") or {}

    def _values(self, kind: Kind, reference: ObjectRef) -> dict[str, str]:
        return {key: self._decode(kind, stored) for key, stored in self._stored(kind, reference).items()}

    def _value(self, kind: Kind, reference: ObjectRef, key: str) -> str | None:
        data = self._stored(kind, reference)
        if key not in data and not reference.optional:
            message = f"The {kind.kind} {reference.name} has no key {key}. Add it, or correct the reference."
            raise UnusableSpec(f"{kind.kind}KeyNotFound", message)
        return self._decode(kind, data[key]) if key in data else None

    def _decode(self, kind: Kind, stored: str | None) -> str:
        self._spend(len(stored or ""))
        if kind is CONFIG_MAP:
            return stored or ""
        value = b64decode(stored or "").decode(errors="surrogateescape")
        self.secrets.add(value.strip(_PADDING + " \t"))
        return value
