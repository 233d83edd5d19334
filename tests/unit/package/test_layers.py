"""Data flows one way through the stages of docs/architecture.md."""

import ast

from lab.collection import CHECKOUT

CODE = CHECKOUT / "plugins/plugin_utils"
# Each may import only from those before it.
ORDER = """
_address _values _variables _memory _discover _rounds _formats _certificates
_locations _topology _settings _context _plan _operator _snapshot
_cluster _addons _extensions _copies _observers _steps _rules _preflight _report _jobs _modules _engine _ansible
""".split()  # noqa: SIM905


def imports(path):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]


def test_no_stage_imports_a_later_one():
    backwards = []
    for path in CODE.rglob("*.py"):
        parts = path.relative_to(CODE).with_suffix("").parts
        for node in imports(path):
            if node.level == len(parts):
                other = (node.module or node.names[0].name).partition(".")[0]
                backwards += [(str(path), other)] * (ORDER.index(other) > ORDER.index(parts[0]))
    assert backwards == []
