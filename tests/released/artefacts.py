"""What is in `stored/`, and the commands that go with it. They run in that folder, or in a copy."""

import json
from pathlib import Path

from tests.released.command import semiparse

STORED = Path(__file__).parent / "stored"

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


def train(recipe, output, *options, status=0):
    files = ["--train", "train.conllu", "--dev", "dev.conllu", "--output", output]
    semiparse("train", "--recipe", recipe, *files, *options, status=status)


def parse(model, mode, output):
    semiparse("parse", STORED / "input.conllu", "--model", model, "--output", output, *MODES[mode])


def settings(model):
    return json.loads(Path(model, "config.json").read_bytes())["recipe"]


def metrics(model):
    return [json.loads(line) for line in Path(model, "metrics.jsonl").read_bytes().splitlines()]
