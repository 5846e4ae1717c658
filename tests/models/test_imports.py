"""The packages import each other in the order that `docs/internals/parser.md` gives, with no cycle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import semiparse_models
from tests.manual import ROOT

SOURCE = Path(semiparse_models.__file__).parent
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imports_of(path):
    """The parser's own modules that a file imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("semiparse_models"):
            module = node.module.partition(".")[2]
            submodules = (f"{module}.{alias.name}".lstrip(".") for alias in node.names)
            yield from (name if name in MODULES else module for name in submodules)


def test_no_modules_import_each_other():
    TopologicalSorter(
        {name: set(imports_of(path)) for name, path in MODULES.items()}
    ).prepare()  # Or it raises.


def test_a_package_imports_only_those_before_it_in_the_manuals_table():
    page = (ROOT / "docs/internals/parser.md").read_text("utf-8")
    order = re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)
    assert set(order) == {name.partition(".")[0] for name in MODULES if "." in name}
    rank = {package: index for index, package in enumerate(order)} | {"__main__": len(order)}
    for name, path in MODULES.items():
        for imported in imports_of(path):
            assert rank.get(imported.split(".")[0], -1) <= rank.get(name.split(".")[0], -1), (name, imported)
