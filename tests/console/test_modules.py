"""The console's modules import each other in no circle."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from mcpfleet.apps import console

FOLDER = Path(console.__file__).parent


def script_imports(path):
    specifiers = re.findall(r"""\b(?:from|import)\s*\(?["'](\.[^"']+)["']""", path.read_text())
    return {(path.parent / specifier).resolve(strict=True) for specifier in specifiers}


def python_imports(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    prefix = f"{console.__name__}."
    return {module_of(name.removeprefix(prefix).split(".")) for name in names if name.startswith(prefix)}


def module_of(parts):
    path = FOLDER.joinpath(*parts)
    files = (file for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists())
    return next(files, None) or module_of(parts[:-1])


@pytest.mark.parametrize(("pattern", "imports_of"), [("*.js", script_imports), ("*.py", python_imports)])
def test_there_is_no_import_circle(pattern, imports_of):
    graph = {path.resolve(): imports_of(path) for path in FOLDER.rglob(pattern)}
    TopologicalSorter(graph).prepare()

    importer = max(graph, key=lambda path: len(graph[path]))
    graph[next(iter(graph[importer]))].add(importer)
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()
