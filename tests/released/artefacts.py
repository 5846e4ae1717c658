"""What the stored folders hold, and the commands that go with them. They run in the folder, or in a copy."""

import json
from pathlib import Path

from tests.released.command import semiparse

STORED = Path(__file__).parent / "stored"  # By 0.1.0.
FORMAT_2 = STORED.with_name("stored_format_2")  # By a commit between the two releases.
PIPELINE = STORED.with_name("stored_pipeline")  # By 0.2.0.

MODELS = {
    "biaffine": ["loss=margin", "tags=false", "save_as=float16"],
    "biaffine-2o": ["loss=crf", "tags=true", "save_as=float32"],
    "span": ["loss=crf", "tags=false", "save_as=float16"],
    "1o-span": ["loss=margin", "tags=true", "save_as=float32"],
    "1o-span-headsplit": ["loss=crf", "tags=true", "save_as=float16"],
    "2o-span-headsplit": ["loss=margin", "tags=false", "save_as=float32"],
}
RUNS = ["hashed", "transformer"]
PARENTS = ["tiny", "small", "base", "ud", "ptb", "ctb"]
K = 3
MODES = {
    "plain": [],
    "confidence": ["--confidence"],
    "kbest": ["--kbest", K],
    "mbr": ["--mbr"],
}
TAGGER_MODES = MODES | {"tag": ["--tag", "--confidence"]}
FINISHED_TEXTS, UNFINISHED_TEXTS = ["a.txt", "inner/b.txt"], ["inner/c.txt", "odd.txt"]
TEXTS = FINISHED_TEXTS + UNFINISHED_TEXTS


def train(recipe, output, *options, status=0):
    files = ["--train", "train.conllu", "--dev", "dev.conllu", "--output", output]
    semiparse("train", "--recipe", recipe, *files, *options, status=status)


def parse(model, mode, output, stored=STORED):
    semiparse("parse", stored / "input.conllu", "--model", model, "--output", output, *TAGGER_MODES[mode])


def parse_text(model, source, output, status=0):
    """A file, or a folder of them."""
    options = ["--format", "text", "--confidence"]
    semiparse("parse", source, "--model", model, "--output", output, *options, status=status)


def settings(model):
    return json.loads(Path(model, "config.json").read_bytes())["recipe"]


def metrics(model):
    return [json.loads(line) for line in Path(model, "metrics.jsonl").read_bytes().splitlines()]
