"""How much faster a folder of raw text is parsed by several workers than by one.

    python benchmarks/corpus.py TREEBANK.conllu [--workers N] [--copies N] [--runs N]

The treebank's text is written out several times, as files of unequal size. Each run is the whole command,
with the start of its cluster, and all must write the same bytes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import raw_text

CUTS = (0, 0.01, 0.03, 0.1, 0.25, 0.5, 1)


def write_corpus(sentences, copies: int, folder: Path) -> None:
    folder.mkdir()
    for copy in range(copies):
        for number, (start, end) in enumerate(pairwise(round(cut * len(sentences)) for cut in CUTS)):
            (folder / f"{copy}-{number}.txt").write_text(raw_text(sentences[start:end]), "utf-8")


def run(corpus: Path, options: list[str]) -> tuple[float, dict[str, bytes]]:
    with tempfile.TemporaryDirectory() as output:
        command = [
            sys.executable,
            "-m",
            "semiparse_models",
            "parse",
            corpus,
            "--format",
            "text",
            "--confidence",
        ]
        start = time.perf_counter()
        subprocess.run(
            [*command, "--output", output, *options],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            check=True,
        )
        return time.perf_counter() - start, {path.name: path.read_bytes() for path in Path(output).iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("treebank", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--copies", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    sentences = read_treebank(arguments.treebank)
    words = arguments.copies * sum(map(len, sentences))
    contenders = {"no cluster": [], "1 worker": ["--workers", "1"]}
    contenders[f"{arguments.workers} workers"] = ["--workers", str(arguments.workers)]
    times, expected = {name: [] for name in contenders}, None
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(sentences, arguments.copies, corpus := Path(folder, "corpus"))
        for _ in range(arguments.runs):
            for name, options in contenders.items():
                seconds, written = run(corpus, options)
                if written != (expected := expected or written):
                    sys.exit(f"{name} wrote other bytes")
                times[name].append(seconds)
    print(f"{words:,} words")
    for name, its in times.items():
        ratios = [one / seconds for one, seconds in zip(times["1 worker"], its, strict=True)]
        print(
            f"{name}: {words / statistics.median(its):,.0f} words/s, {statistics.median(ratios):.2f} times "
            f"as fast as 1 worker ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
