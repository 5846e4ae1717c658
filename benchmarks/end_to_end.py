"""The speed of the whole parser on a real treebank.

    python benchmarks/end_to_end.py TRAIN.conllu TEST.conllu [--threads N] [--spacy MODEL]

Parsing runs the built-in model from file to file: on gold words, and on raw text in turn with spaCy.
Training times the same updates of `tiny` for two systems in turn.
"""

import argparse
import functools
import gc
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import spacy
import torch
from accelerate import Accelerator
from threadpoolctl import threadpool_limits

from semiparse_models.files.reading import read_lines
from semiparse_models.files.writing import open_output
from semiparse_models.network.model import Model, untrained_model
from semiparse_models.parsing import decoding
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import parse_stream
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.segmenting.decoding import read_raw_text
from semiparse_models.segmenting.pieces import read_windows
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.storage.folder import DEFAULT_MODEL
from semiparse_models.storage.serialization import load_model, load_segmenter
from semiparse_models.training.examples import make_examples
from semiparse_models.training.parser_trainer import ParserTrainer
from semiparse_models.training.trainer import TrainingState
from semiparse_models.training.vocabulary import make_vocabulary
from semiparse_models.treebank.conll import read_conll, read_treebank
from semiparse_models.treebank.tokens import raw_text

PARSING_RUNS = 5
TRAINING_UPDATES = 30
SYSTEMS = ("biaffine", "2o-span-headsplit")
CACHE = type(functools.cache(print))


class Timed:
    """A function that adds up the time spent in it."""

    def __init__(self, function):
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments):
        start = time.perf_counter()
        result = self.function(*arguments)
        self.seconds += time.perf_counter() - start
        return result


def write_parses(model: Model, sentences, options: Options) -> None:
    with open_output(Path(os.devnull)) as stream:
        for results in parse_stream(model, sentences, options):
            stream.writelines(str(result.parses[0]) for result in results)


def parse_file(model: Model, path: Path) -> None:
    write_parses(model, read_conll(read_lines(path), path.name), Options())


def parse_text(model: Model, segmenter: Segmenter, path: Path) -> None:
    write_parses(
        model, read_raw_text(segmenter, read_windows(read_lines(path)), path.name), Options(tag=True)
    )


def forget_words() -> None:
    """So that each run hashes every word anew, as on text that it has not seen."""
    for each in gc.get_objects():
        if type(each) is CACHE and each.__module__.startswith("semiparse_models"):
            each.cache_clear()


def time_raw_text(path: Path, folder: Path, spacy_model: str) -> None:
    """spaCy only makes its documents, and writes nothing."""
    sentences, text = read_treebank(path), folder / "text.txt"
    text.write_text(raw_text(sentences), "utf-8")
    paragraphs = raw_text(sentences).strip().split("\n\n")
    model, segmenter, nlp = load_model(DEFAULT_MODEL), load_segmenter(DEFAULT_MODEL), spacy.load(spacy_model)
    contenders = {
        "semiparse": lambda: parse_text(model, segmenter, text),
        "spaCy": lambda: list(nlp.pipe(paragraphs)),
        "spaCy without named entities": lambda: list(nlp.pipe(paragraphs, disable=["ner"])),
    }
    speeds = {name: [] for name in contenders}
    for _ in range(1 + PARSING_RUNS):  # The first warms up.
        for name, contender in contenders.items():
            forget_words()
            (timed := Timed(contender))()
            speeds[name].append(sum(map(len, sentences)) / timed.seconds)
    medians = {name: statistics.median(each[1:]) for name, each in speeds.items()}
    for name, speed in medians.items():
        ratio = (
            "" if name == "semiparse" else f"; semiparse is {medians['semiparse'] / speed:.2f} times as fast"
        )
        print(f"raw text, {name}: {speed:,.0f} words/s{ratio}")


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
    steps = {}
    for system in SYSTEMS:
        recipe = load_recipe("tiny", [f"system={system}"])
        model = untrained_model(recipe, make_vocabulary(examples))
        trainer = ParserTrainer(Accelerator(cpu=True), model, examples, [], folder, TrainingState(data=""))
        warm_up, *updates = trainer.plan(epoch=1)[: TRAINING_UPDATES + 1]  # The same for every system.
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
    parser.add_argument(
        "--spacy", default="en_core_web_sm", help="the name or the folder of spaCy's pipeline"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    threadpool_limits(arguments.threads)  # NumPy's, which spaCy uses.
    torch.manual_seed(0)
    print(f"threads: {arguments.threads}")
    time_parsing(arguments.test)
    with tempfile.TemporaryDirectory() as folder:
        time_raw_text(arguments.test, Path(folder), arguments.spacy)
        time_training(arguments.train, Path(folder))


if __name__ == "__main__":
    main()
