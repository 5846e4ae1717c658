"""Score a model on a treebank's test file as raw text, and check `evaluate --align` against `udeval`.

    python experiments/raw_text.py MODEL TEST.conllu

The text has a paragraph for each `# newdoc` or `# newpar`.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from udtools import udeval

from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import raw_text


def semiparse(*arguments: object) -> str:
    return subprocess.check_output(
        [sys.executable, "-m", "semiparse_models", *map(str, arguments)], text=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("test", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text, parsed = Path(folder, "text.txt"), Path(folder, "parsed.conllu")
        text.write_text(raw_text(read_treebank(arguments.test)), "utf-8")
        inputs = {"raw text": [text, "--format", "text"], "gold words": [arguments.test, "--tag"]}
        for name, source in inputs.items():
            semiparse("parse", *source, "--model", arguments.model, "--output", parsed)
            ours = json.loads(semiparse("evaluate", arguments.test, parsed, "--align", "--json"))
            official = udeval.evaluate(
                *(udeval.load_conllu_file(str(path)) for path in (arguments.test, parsed))
            )
            for measure, scores in ours.items():
                for kind, value in scores.items():
                    if not math.isclose(value, 100 * getattr(official[measure], kind)):
                        sys.exit(f"the {kind} of {measure} differs from udeval's")
            print(f"{name}:", ", ".join(f"{measure} {scores['f1']:.2f}" for measure, scores in ours.items()))
    print("udeval gives the same precision, recall and F1")


if __name__ == "__main__":
    main()
