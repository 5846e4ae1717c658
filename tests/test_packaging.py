"""Imports point one way, private PyTorch is in one file, and a built wheel works outside the checkout."""

import ast
import os
import re
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter

import pytest

from tests.manual import ROOT

# From the bottom up. A package imports only itself and earlier layers.
LAYERS = [
    {"utils", "deduction", "ir"},
    {"runtime", "scores"},
    {"trees", "semirings"},
    {"parts", "codegen"},
    {"backends", "drawing"},
    {"torch_ops"},
    {"distribution"},
    {"structures"},
    {"testing", "interop", "nn"},
]


def imports_of(root, package):
    """For each module of a package, all that it imports, even in a function or for annotations only."""
    paths = {path: path.relative_to(root).with_suffix("").parts for path in (root / package).rglob("*.py")}
    names = {path: ".".join(parts).removesuffix(".__init__") for path, parts in paths.items()}

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (member if member in names.values() else node.module for member in members)

    return {name: set(imported(path)) for path, name in names.items()}


def package_of(module):
    return [*module.split("."), None][1]


def test_packages_import_only_from_lower_layers():
    height = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for module, imports in imports_of(ROOT, "semiparse").items():
        own = package_of(module)
        for package, *inside in (each.split(".") for each in imports):
            assert package != "semiparse_models", module
            assert package != "torch" or own not in ("deduction", "ir", "runtime", "codegen"), module
            if package == "semiparse":
                assert inside[0] == own or height[inside[0]] < height[own], (module, inside)


def test_a_package_of_the_parser_imports_only_those_before_it_in_the_manuals_table():
    modules = imports_of(ROOT / "models", "semiparse_models")
    page = (ROOT / "docs/internals/parser.md").read_text("utf-8")
    order = re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)
    assert set(order) == {package_of(module) for module in modules if module.count(".") > 1}
    rank = {package: index for index, package in enumerate([*order, "__main__"])}
    for module, imports in modules.items():
        for imported in imports & modules.keys():
            assert rank.get(package_of(imported), -1) <= rank.get(package_of(module), -1), (module, imported)


@pytest.mark.parametrize(("root", "package"), [(ROOT, "semiparse"), (ROOT / "models", "semiparse_models")])
def test_no_modules_import_each_other(root, package):
    imports = imports_of(root, package)
    order = TopologicalSorter(imports).static_order()  # It raises `CycleError`, with the cycle.
    assert imports.keys() <= set(order)


def test_only_one_file_uses_private_names_of_pytorch():
    private = re.compile(r"torch(\.\w+)*\._[a-zA-Z]|torch[\w.]* import _|forward_ad\._|\._(version|base)\b")
    users = [
        path.name for path in (ROOT / "semiparse").rglob("*.py") if private.search(path.read_text("utf-8"))
    ]
    assert users == ["torch_private.py"]


def test_a_built_wheel_holds_a_working_parser(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    program = """
import semiparse, semiparse_models
(sentence,) = semiparse_models.Parser.load().parse([["Dogs", "bark"]])
print(semiparse.__file__, semiparse_models.__file__, sentence[0]["head"], sep="\\n")
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True
    )
    assert output.splitlines() == [
        str(site / "semiparse" / "__init__.py"),
        str(site / "semiparse_models" / "__init__.py"),
        "2",
    ]
    assert all((site / package / "py.typed").exists() for package in ("semiparse", "semiparse_models"))
