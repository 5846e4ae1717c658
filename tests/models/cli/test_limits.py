"""Absurd sizes are refused by name, before they cost time or memory."""

from itertools import count, repeat

import pytest
import torch

from semiparse import Eisner
from semiparse_models import InputError, Parser
from semiparse_models.network.scorers import LabelScores
from semiparse_models.training.parser_trainer import ParserTrainer
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.tokens import read_pretokenized
from tests.models.support import CLEAN, conll, random_model, train_arguments


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.lstm_size=1000000000", "network.lstm_size: over the limit of 100,000"),
        ("network.lstm_layers=1000000", "network.lstm_layers: over the limit of 100"),
        ("network.lstm_size=50000", "over the limit of 1,000,000,000; its largest tensor is encoder.layers"),
        ("network.sibling_size=5000", "its largest tensor is scorers.sib.weight"),
        ("hashed.buckets=4000000000", "its largest tensor is encoder.embedder.table.weight"),
        (f"seed={2**64}", "seed: over the limit"),
        (f"training.batch_words={10**400}", "training.batch_words: over the limit"),
        ("epochs=" + "9" * 5000, "epochs: Input should be a valid integer"),
    ],
    ids=lambda value: value[:30],
)
def test_an_absurd_recipe(command, treebank, tmp_path, setting, message):
    assert message in command(*train_arguments(treebank, tmp_path, setting), status=1).err


def test_a_failed_allocation_in_training_is_no_traceback(command, treebank, tmp_path, monkeypatch):
    monkeypatch.setattr(ParserTrainer, "update", lambda *_: torch.empty(2**60))
    assert "error: out of memory" in command(*train_arguments(treebank, tmp_path), status=1).err


def test_an_absurd_kbest(command):
    assert "over the limit of 100,000" in command("parse", CLEAN, "--kbest", 10**30, status=1).err
    with pytest.raises(InputError, match="over the limit of 100,000"):
        Parser.load().kbest(["Hi"], 100_001)


def test_kbest_asks_for_no_more_trees_than_exist_and_labels_each_arc_once(monkeypatch):
    model, asked, labelled, topk = random_model("system=biaffine")[0], [], [], Eisner.topk
    monkeypatch.setattr(Eisner, "topk", lambda self, k: asked.append(k) or topk(self, k))
    at = LabelScores.at
    monkeypatch.setattr(LabelScores, "at", lambda self, arcs: labelled.append(len(arcs)) or at(self, arcs))
    Parser(model).kbest([["the", "dog"], ["the", "old", "dog"]], 5000)
    assert (asked, labelled) == ([7], [2 * 2 + 3 * 3])


@pytest.mark.parametrize(
    "arguments", [["parse"], ["parse", "--format", "text"], ["show"], ["evaluate", CLEAN]], ids=str
)
def test_a_line_of_gigabytes(command, tmp_path, arguments):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**33)  # It takes no room on the disk.
    message = command(*arguments, tmp_path / "huge", status=1).err
    assert "line 1: the line is over the limit of 30,000,000 characters" in message


@pytest.mark.parametrize(
    ("reader", "lines"),
    [
        (read_conll, lambda: repeat("#")),
        (read_conll, lambda: (f"{word}\t{'x' * 1000}" + "\t_" * 8 for word in count(1))),
        (read_pretokenized, lambda: ["a " * 1_000_001]),
    ],
)
def test_a_sentence_that_never_ends(reader, lines):
    with pytest.raises(InputError, match="the sentence is over the limit of 1,000,000"):
        next(reader(lines(), "endless"))


def test_a_sentence_too_long_to_draw(command, write):
    path = write(conll(*[("word", "X", 0, "root")] * 5001))
    assert "5,001 words, over the limit of 5,000" in command("show", path, status=1).err
