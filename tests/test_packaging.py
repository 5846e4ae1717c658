"""The layers import one way, and a built wheel works outside the checkout."""

import ast
import os
import subprocess
import sys
import zipfile

from tests.manual import ROOT

LAYERS = [
    {"deduction", "kernels", "arrays", "tensors", "tracers"},
    {"trees", "targets"},
    {"semirings", "projective", "entries", "scores", "parts"},
    {"backends"},
    {"operators"},
    {"structures"},
    {"drawing", "testing", "interop", "__init__"},
]
SHOWN_IN_NOTEBOOKS = ["drawing", "overview", "draw_overview"]  # A structure imports it when it is shown.


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    height = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "semiparse").rglob("*.py"):
        own = path.relative_to(ROOT / "semiparse").parts[0].removesuffix(".py")
        for package, *inside in (module.split(".") for module in imported_modules(path)):
            assert package != "semiparse_models", path
            assert own != "deduction" or package not in ("torch", "numpy"), path
            if package == "semiparse" and inside != SHOWN_IN_NOTEBOOKS:
                assert inside[0] == own or height[inside[0]] < height[own], (path, inside)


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
