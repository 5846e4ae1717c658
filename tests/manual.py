"""Running the manual's examples."""

import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_examples(page):
    """In order, as each may use the names of those before it."""
    namespace = {"__name__": "example"}
    for number, block in enumerate(python_blocks(page), start=1):
        exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)


@cache
def documented_class(name):
    """A class of the page on extending, from the one block that defines it."""
    (block,) = (
        each for each in python_blocks(ROOT / "docs/library/extending.md") if f"class {name}(" in each
    )
    namespace = {}
    exec("import torch\n" + block, namespace)
    return namespace[name]
