"""What fine-tuning the built-in model changes on a treebank, by the number of sentences and their choice.

    python experiments/fine_tuning.py TREEBANK.conllu

For each of three seeds the sentences are shuffled. Training sentences come from the first 500, and the rest
are scored. Each cell is the mean change, with the lowest and the highest.
"""

import argparse
import random
import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.evaluation.conll18 import score_aligned
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import parse_all
from semiparse_models.recipes.loading import fine_tuning_recipe
from semiparse_models.segmenting.decoding import read_raw_text
from semiparse_models.segmenting.pieces import read_windows
from semiparse_models.storage.folder import CONFIG, DEFAULT_MODEL, read_config
from semiparse_models.storage.serialization import load_networks
from semiparse_models.training.fine_tuning import SourceModel
from semiparse_models.training.run import train
from semiparse_models.treebank.confidence import least_confident
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import raw_text

SEEDS, SIZES, POOL = (1, 2, 3), (20, 100, 300), 500


def fine_tuned(sentences, seed: int):
    recipe = fine_tuning_recipe(read_config(DEFAULT_MODEL / CONFIG)["recipe"], None, [f"seed={seed}"])
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "train.conllu")).write_text("".join(map(str, sentences)), "utf-8")
        source = SourceModel("built-in", DEFAULT_MODEL)
        train(recipe, [file], [], Path(folder, "model"), source=source)
        return load_networks(Path(folder, "model"), "cpu")


def parsed(networks, sentences, **options):
    return [result.parses[0] for result in parse_all(networks.model, sentences, Options(**options))]


def scores(networks, gold) -> dict[str, float]:
    found = read_raw_text(networks.segmenter, read_windows(raw_text(gold).split("\n")), "text")
    raw = score_aligned(gold, parsed(networks, found, tag=True))
    return {
        "LAS on gold words": evaluate(gold, parsed(networks, gold)).percent("las"),
        **{name: raw[name].f1 for name in ("LAS", "Sentences", "Tokens", "Words", "UFeats")},
    }


def print_row(name: str, runs: list[dict[str, float]]) -> None:
    columns = {key: [run[key] for run in runs] for key in runs[0]}
    cells = (f"{key} {fmean(its):.2f} ({min(its):.2f} to {max(its):.2f})" for key, its in columns.items())
    print(name, *cells, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("treebank", type=Path)
    sentences, built_in = read_treebank(parser.parse_args().treebank), load_networks(DEFAULT_MODEL, "cpu")
    orders = {seed: random.Random(seed).sample(range(len(sentences)), len(sentences)) for seed in SEEDS}
    tests = {seed: [sentences[index] for index in sorted(orders[seed][POOL:])] for seed in SEEDS}
    before = {seed: scores(built_in, tests[seed]) for seed in SEEDS}
    print_row("built-in", list(before.values()))

    def change(size: int, way: str, seed: int) -> dict[str, float]:
        pool = [sentences[index] for index in orders[seed][:POOL]]
        chosen = (
            least_confident(parsed(built_in, pool, confidence=True), size)
            if way == "by select"
            else range(size)
        )
        after = scores(fine_tuned([pool[index] for index in chosen], seed), tests[seed])
        return {key: after[key] - before[seed][key] for key in after}

    for way, size in product(("at random", "by select"), SIZES):
        print_row(f"{size} sentences, {way}", [change(size, way, seed) for seed in SEEDS])


if __name__ == "__main__":
    main()
