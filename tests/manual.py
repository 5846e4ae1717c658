"""Running the manual's examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def documented_class(name):
    """A class of the page on extending, from the one block that defines it."""
    (block,) = (each for each in python_blocks(ROOT / "docs" / "extending.md") if f"class {name}(" in each)
    namespace = {}
    exec("import torch\n" + block, namespace)
    return namespace[name]
