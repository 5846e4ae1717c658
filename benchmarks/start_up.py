"""How long the commands that need no tensor take, against `import torch`.

python benchmarks/start_up.py
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

from measure import interleaved

SAMPLE = Path(__file__).parents[1] / "tests/models/cases/accept/clean.conllu"
COMMANDS = [["--help"], ["--version"], ["evaluate", SAMPLE, SAMPLE], ["show", SAMPLE]]


def python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    calls = {each[0]: partial(python, "-m", "semiparse_models", *each) for each in COMMANDS}
    seconds = interleaved(calls | {"import torch": partial(python, "-c", "import torch")}, rounds=7)
    for name, own in seconds.items():
        print(f"{name}: {own:.2f} s, {own / seconds['import torch']:.2f} of import torch")


if __name__ == "__main__":
    main()
