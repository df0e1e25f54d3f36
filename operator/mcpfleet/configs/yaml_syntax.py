"""From a YAML config's text to plain data."""

import re
from typing import Any

import yaml
from yaml.composer import ComposerError
from yaml.constructor import ConstructorError

from mcpfleet.configs.syntax import ClientConfigError, mark_repeats

MAX_YAML_CHARACTERS = 2**20
"""PyYAML reads about this much in a few seconds. It also bounds the text that aliases expand to."""
_PASTED_INDENT = re.compile(r"(?m)^[ \xa0-]*+(?:[\w$.-]++:[ \xa0]++)?")  # Web pages use no-break spaces.
_TAG = "tag:yaml.org,2002:"


def parse_yaml(text: str) -> Any:
    if len(text) > MAX_YAML_CHARACTERS:
        raise ClientConfigError("a YAML config may have 1 MiB at most")
    text = _PASTED_INDENT.sub(lambda start: start[0].replace("\xa0", " "), text)
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
        found = [data for data in map(_Reader().read, documents) if data is not None]
    except yaml.MarkedYAMLError as error:
        # The error's own text would quote the file, which may hold a credential.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        quotes_a_value = isinstance(error, ComposerError | ConstructorError)
        cause = "put quotes round a value that starts with *, &, ! or {{" if quotes_a_value else error.problem
        raise ClientConfigError(f"line {line}: not valid YAML: {cause}") from None
    except yaml.YAMLError:
        raise ClientConfigError("not valid YAML: it holds a control character") from None
    except RecursionError:
        raise ClientConfigError("the config is nested too deeply") from None
    if len(found) != 1:
        raise ClientConfigError("it has several YAML documents: keep one" if found else "the config is empty")
    return found[0]


class _Reader:
    """Keeps each scalar as it is written, where YAML 1.1 would read 010 as 8, 1.10 as 1.1 and NO as false."""

    def __init__(self) -> None:
        self._room = 4 * MAX_YAML_CHARACTERS

    def read(self, node: yaml.Node) -> Any:
        self._room -= 4 + len(node.value)
        if self._room < 0:
            raise ClientConfigError("the config is too large once its YAML aliases are expanded")
        if not node.tag.startswith(_TAG):
            raise ConstructorError(problem_mark=node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        return _scalar(node.tag.removeprefix(_TAG), node.value)

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ConstructorError(problem_mark=key.start_mark)
            self._room -= len(key.value)
            data = self.read(value)
            if key.tag != f"{_TAG}merge":
                own.append((key.value, data))
                continue
            for base in data if isinstance(data, list) else [data]:
                if not isinstance(base, dict):
                    raise ConstructorError(problem_mark=key.start_mark)
                merged = base | merged
        return merged | mark_repeats(own)


def _scalar(kind: str, text: str) -> Any:
    if kind == "null":
        return None
    if kind == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"0|-?[1-9]\d{0,17}", text):
        return int(text)
    if kind == "float" and re.fullmatch(r"-?\d+\.\d+", text) and repr(float(text)) == text:
        return float(text)
    return text
