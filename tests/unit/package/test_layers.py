"""Imports run one way through the packages of docs/architecture.md."""

import ast
from importlib.util import resolve_name

from lab.collection import CHECKOUT

CODE = CHECKOUT / "plugins/plugin_utils"
# Each may import only from those before it.
ORDER = "_base _formats _installers _plan _cluster _repair _client _checks _report _jobs _engine".split()  # noqa: SIM905


def imported_packages(path):
    package = ".".join(path.relative_to(CHECKOUT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            parts = resolve_name("." * node.level + (node.module or ""), package).split(".")
            if parts[1] == "plugin_utils":
                yield parts[2]


def test_no_package_imports_a_later_one():
    imports = {(path, other) for path in CODE.rglob("*.py") for other in imported_packages(path)}
    pairs = {(path.relative_to(CODE).parts[0], other) for path, other in imports}
    assert {(own, other) for own, other in pairs if ORDER.index(other) > ORDER.index(own)} == set()
