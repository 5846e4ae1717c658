"""The expected calibration error of head confidences.

semiparse parse GOLD.conllu --confidence --output PARSED.conllu
python experiments/calibration.py GOLD.conllu PARSED.conllu
"""

import argparse
from pathlib import Path

import conllu
import numpy as np

BINS = 10


def words(path: Path) -> list[conllu.Token]:
    sentences = conllu.parse(path.read_text("utf-8"))
    return [token for sentence in sentences for token in sentence if isinstance(token["id"], int)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gold", type=Path)
    parser.add_argument("parsed", type=Path)
    arguments = parser.parse_args()
    gold, parsed = words(arguments.gold), words(arguments.parsed)
    confidence = np.array([float(token["misc"]["HeadProb"]) for token in parsed])
    correct = np.array([truth["head"] == guess["head"] for truth, guess in zip(gold, parsed, strict=True)])
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    for number in np.unique(bins):
        inside = bins == number
        print(
            f"{number / BINS:.1f} to {(number + 1) / BINS:.1f}: {inside.sum():6} words, "
            f"confidence {confidence[inside].mean():.3f}, accuracy {correct[inside].mean():.3f}"
        )
    error = np.abs(np.bincount(bins, confidence - correct)).sum() / len(gold)
    print(f"expected calibration error: {error:.4f}")


if __name__ == "__main__":
    main()
