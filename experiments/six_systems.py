"""Train the six systems and `biaffine-mst` under one budget, three seeds each, and tabulate test scores.

    python experiments/six_systems.py TREEBANK_FOLDER OUTPUT_FOLDER

The treebank's folder holds train.conllu, dev.conllu and test.conllu. Finished runs are not repeated.
"""

import argparse
import json
import statistics
from pathlib import Path

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.parsing.annotation import annotate
from semiparse_models.recipes import SYSTEMS
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.storage.serialization import load_model
from semiparse_models.training.run import train
from semiparse_models.treebank.conll import read_treebank

BUDGET = ["epochs=6", "training.update_words=300", "network.lstm_size=128"]
SEEDS = (1, 2, 3)


def run(system: str, seed: int, treebank: Path, folder: Path) -> tuple[float, float, float]:
    """UAS, LAS, and the CPU seconds of training."""
    recipe = load_recipe("tiny", [*BUDGET, f"system={system}", f"seed={seed}"])
    train(recipe, [treebank / "train.conllu"], [treebank / "dev.conllu"], folder, resume=True)
    gold = read_treebank(treebank / "test.conllu")
    scores = evaluate(gold, [parses[0] for parses in annotate(load_model(folder), gold)], "ud-nopunct")
    finished = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    return scores.percent("uas"), scores.percent("las"), finished["cpu_seconds"]


def spread(values: tuple[float, ...]) -> str:
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("treebank", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    print("| system | UAS | LAS | LAS by seed | CPU seconds a run |\n| --- | --- | --- | --- | --- |")
    for system in SYSTEMS:
        runs = [
            run(system, seed, arguments.treebank, arguments.output / f"{system}-{seed}") for seed in SEEDS
        ]
        uas, las, seconds = zip(*runs, strict=True)
        by_seed = ", ".join(f"{value:.2f}" for value in las)
        print(f"| `{system}` | {spread(uas)} | {spread(las)} | {by_seed} | {statistics.mean(seconds):.0f} |")


if __name__ == "__main__":
    main()
