"""What fine-tuning the built-in model gains on a treebank, and what choosing the sentences adds.

    python experiments/fine_tuning.py TREEBANK.conllu

For each of three seeds the sentences are shuffled. The first table trains on the first 300 and scores the
rest. The second chooses a budget of words from the first half, and scores the second half.
"""

import argparse
import random
import statistics
import tempfile
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

from semiparse_models.evaluation.aligned import score_aligned
from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import parse_all
from semiparse_models.recipes.fine_tuning import fine_tuning_recipe
from semiparse_models.segmenting.streaming import read_text
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.storage.folder import load_networks
from semiparse_models.storage.layout import CONFIG, DEFAULT_MODEL, read_config
from semiparse_models.training.run import train
from semiparse_models.training.source import Source
from semiparse_models.treebank.confidence import least_sure
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import raw_text

SEEDS, SENTENCES, BUDGET = (1, 2, 3), 300, 3000


def fine_tuned(sentences, seed: int):
    recipe = fine_tuning_recipe(read_config(DEFAULT_MODEL / CONFIG)["recipe"], None, [f"seed={seed}"])
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "train.conllu")).write_text("".join(map(str, sentences)), "utf-8")
        train(recipe, [data], [], Path(folder, "model"), source=Source("built-in", DEFAULT_MODEL))
        return load_networks(Path(folder, "model"), "cpu")


def parsed(networks, sentences, **options):
    return [result.parses[0] for result in parse_all(networks.model, sentences, Options(**options))]


def scores(networks, gold) -> dict[str, float]:
    on_words = evaluate(gold, parsed(networks, gold))
    found = read_text(networks.segmenter, read_windows(raw_text(gold).split("\n")), "text")
    raw = score_aligned(gold, parsed(networks, found, tag=True))
    return {
        "LAS": on_words.percent("las"),
        "LAS with subtypes": on_words.percent("las_with_subtypes"),
        **{f"raw text: {name}": raw[name].f1 for name in ("Tokens", "Words", "UFeats", "LAS")},
    }


def within_budget(sentences):
    return [
        each
        for each, total in zip(sentences, accumulate(map(len, sentences)), strict=True)
        if total <= BUDGET
    ]


def print_table(rows: dict[str, list[dict[str, float]]]) -> None:
    for name, runs in rows.items():
        columns = {key: [run[key] for run in runs] for key in runs[0]}
        cells = (
            f"{key} {statistics.mean(its):.2f} ± {statistics.stdev(its):.2f}" for key, its in columns.items()
        )
        print(name, *cells, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("treebank", type=Path)
    sentences, built_in = read_treebank(parser.parse_args().treebank), load_networks(DEFAULT_MODEL, "cpu")
    orders = {seed: random.Random(seed).sample(range(len(sentences)), len(sentences)) for seed in SEEDS}

    rows = defaultdict(list)
    for seed, order in orders.items():
        few, rest = (
            [sentences[index] for index in sorted(part)] for part in (order[:SENTENCES], order[SENTENCES:])
        )
        rows["built-in"].append(scores(built_in, rest))
        rows[f"fine-tuned on {SENTENCES}"].append(scores(fine_tuned(few, seed), rest))
    print_table(rows)

    rows = defaultdict(list)
    for seed, order in orders.items():
        shuffled = [sentences[index] for index in order]
        pool, rest = shuffled[: len(order) // 2], shuffled[len(order) // 2 :]
        doubtful = [pool[index] for index in least_sure(parsed(built_in, pool, confidence=True), len(pool))]
        models = {
            "built-in": built_in,
            f"{BUDGET} words at random": fine_tuned(within_budget(pool), seed),
            f"{BUDGET} words by select": fine_tuned(within_budget(doubtful), seed),
        }
        for name, networks in models.items():
            rows[name].append({"LAS": evaluate(rest, parsed(networks, rest)).percent("las")})
    print_table(rows)


if __name__ == "__main__":
    main()
