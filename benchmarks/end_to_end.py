"""The speed of the whole `tiny` parser on a real treebank.

    python benchmarks/end_to_end.py TRAIN.conllu TEST.conllu [--threads N]

Parsing runs the built-in model from file to file. Training times the same updates for two systems in turn.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate import Accelerator

from semiparse_models.network.building import untrained_model
from semiparse_models.network.model import Model
from semiparse_models.parsing import decoding
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import parse_stream
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.storage.folder import DEFAULT_MODEL, load_model
from semiparse_models.storage.lines import read_lines
from semiparse_models.storage.output import open_output
from semiparse_models.training.checkpoint import State
from semiparse_models.training.examples import make_examples, make_vocabulary, plan_epoch
from semiparse_models.training.trainer import Trainer
from semiparse_models.treebank.conll import read_conll, read_treebank

PARSING_RUNS = 5
TRAINING_UPDATES = 30
SYSTEMS = ("biaffine", "2o-span-headsplit")


class Timed:
    """A function that adds up the time spent in it."""

    def __init__(self, function):
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments):
        start = time.perf_counter()
        result = self.function(*arguments)
        self.seconds += time.perf_counter() - start
        return result


def parse_file(model: Model, path: Path) -> None:
    with open_output(Path(os.devnull)) as stream:
        for results in parse_stream(model, read_conll(read_lines(path), path.name), Options()):
            stream.writelines(str(result.parses[0]) for result in results)


def time_parsing(path: Path) -> None:
    model, words = load_model(DEFAULT_MODEL), sum(map(len, read_treebank(path)))
    parse_file(model, path)  # Loads or compiles the kernels.
    speeds, shares = [], []
    for _ in range(PARSING_RUNS):
        whole, constructor, search = Timed(parse_file), Timed(model.structure), Timed(decoding._candidates)
        with patch.object(model, "structure", constructor), patch.object(decoding, "_candidates", search):
            whole(model, path)
        speeds.append(words / whole.seconds)
        shares.append((constructor.seconds + search.seconds) / whole.seconds)
    print(f"parsing: {statistics.median(speeds):,.0f} words/s ({min(speeds):,.0f} to {max(speeds):,.0f})")
    print(f"decoding: {statistics.median(shares):.1%} of parsing time")


def time_training(path: Path, folder: Path) -> None:
    recipe = load_recipe("tiny")
    examples, _ = make_examples(read_treebank(path), recipe)
    plan = plan_epoch(examples, [len(example.sentence) for example in examples], recipe, epoch=1)
    warm_up, *updates = [[examples[index] for index in update] for update in plan[: TRAINING_UPDATES + 1]]
    steps = {}
    for system in SYSTEMS:
        recipe = load_recipe("tiny", [f"system={system}"])
        model = untrained_model(recipe, make_vocabulary(examples))
        trainer = Trainer(Accelerator(cpu=True), model, [], folder, State(data=""))
        trainer.update(warm_up, 0.01)
        steps[system] = Timed(trainer.update)
    for update in updates:
        for step in steps.values():
            step(update, 0.01)
    words = sum(len(example.sentence) for update in updates for example in update)
    for system, step in steps.items():
        relative = steps[SYSTEMS[0]].seconds / step.seconds
        print(f"training {system}: {words / step.seconds:,.0f} words/s ({relative:.2f} of {SYSTEMS[0]})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    print(f"threads: {arguments.threads}")
    time_parsing(arguments.test)
    with tempfile.TemporaryDirectory() as folder:
        time_training(arguments.train, Path(folder))


if __name__ == "__main__":
    main()
