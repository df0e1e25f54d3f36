"""The files given to `mcpfleet dev`: Kubernetes manifests, and MCP clients' configs."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import ComposerError
from yaml.constructor import ConstructorError

from mcpfleet.api.names import KIND, to_label
from mcpfleet.apps.dev.errors import DevError
from mcpfleet.configs.reader import ClientConfigError, read_config
from mcpfleet.configs.server import ImportedServer
from mcpfleet.configs.syntax import MAX_BYTES, parse

_NOT_YAML = (".json", ".jsonc", ".toml")
_SUFFIXES = (".yaml", ".yml", *_NOT_YAML)
_MAX_MANIFEST_BYTES = 3 * 2**20


@dataclass
class Declared:
    manifests: list[dict[str, Any]] = field(default_factory=list)
    servers: list[ImportedServer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_files(paths: Iterable[Path], agent: str) -> Declared:
    """Reads the files, and those directly in each folder. An object with no namespace goes to `agent`."""
    declared = Declared()
    for path in _files(paths):
        try:
            for document in _documents(path):
                if isinstance(document, dict) and ("kind" in document or "apiVersion" in document):
                    declared.manifests.append(_placed(document, to_label(agent), path.absolute().parent))
                else:
                    _add_config(declared, document)
        except OSError as error:
            raise DevError(f"{path}: {error.strerror}") from None
        except ClientConfigError as error:
            raise DevError(f"{path}: {error}") from None
    return declared


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _SUFFIXES):
            yield from found
        else:
            raise DevError(f"{path} holds no {', '.join(_SUFFIXES)} file")


def _documents(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        documents = [parse(content)]
    except ClientConfigError:
        if path.suffix.lower() in _NOT_YAML or len(content) > MAX_BYTES:
            raise
        documents = _parse_yaml(content)
    for document in documents:
        match document:
            case {"kind": "List", "items": list(items)}:
                yield from items
            case {"kind": "List"}:
                raise ClientConfigError("a List needs a list of items")
            case _:
                yield document


class _Loader(yaml.SafeLoader):
    """Leaves a date as the text that it is to Kubernetes."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _parse_yaml(content: bytes) -> list[Any]:
    # The errors' own text would quote the file, which may hold a Secret.
    try:
        return [document for document in yaml.load_all(content, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        quotes_a_value = isinstance(error, ComposerError | ConstructorError)
        cause = "put quotes round a value that starts with *, &, ! or {{" if quotes_a_value else error.problem
        raise ClientConfigError(f"line {line}: not valid YAML: {cause}") from None
    except yaml.YAMLError:
        raise ClientConfigError("the text is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise ClientConfigError("the file is nested too deeply") from None


def _placed(manifest: dict[str, Any], namespace: str, folder: Path) -> dict[str, Any]:
    metadata, spec = manifest.get("metadata"), manifest.get("spec")
    if not (manifest.get("apiVersion") and manifest.get("kind") and isinstance(metadata, dict)):
        raise ClientConfigError("a manifest needs apiVersion, kind and metadata")
    _require_json(manifest)
    metadata["namespace"] = metadata.get("namespace") or namespace
    is_process = manifest["kind"] == KIND and isinstance(spec, dict) and "image" not in spec
    if is_process and isinstance(manifest["spec"].get("workingDir"), str):
        manifest["spec"]["workingDir"] = str(folder / manifest["spec"]["workingDir"])
    return manifest


def _require_json(manifest: dict[str, Any]) -> None:
    try:  # Piece by piece, since YAML's aliases can make a small file huge.
        sizes = accumulate(map(len, json.JSONEncoder().iterencode(manifest)))
        too_large = any(size > _MAX_MANIFEST_BYTES for size in sizes)
    except (TypeError, ValueError, RecursionError):
        raise ClientConfigError("a manifest has a key twice, or a value that JSON cannot hold") from None
    if too_large:
        raise ClientConfigError("a manifest is larger than the 3 MiB that the API server takes")


def _add_config(declared: Declared, document: Any) -> None:
    if not isinstance(document, dict | list):
        raise ClientConfigError("this is neither a Kubernetes manifest nor an MCP client's config")
    config = read_config(document, os.environ)
    declared.servers += config.servers
    declared.notes += [f"{name} is left out: {cause}" for name, cause in config.errors.items()]
    declared.notes += [
        f"{server.name} waits for {server.credentials[key].origin}: set it, and start again"
        for server in config.servers
        for key in server.missing
    ]
