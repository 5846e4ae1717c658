"""Streams of sentences are parsed in order, and oversized ones are skipped."""

import re
from itertools import cycle

import pytest
import torch

from semiparse_models.network.model import Model
from semiparse_models.parsing import streaming
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.sentence import DEPREL, HEAD
from tests.models.support import random_model, read, toy_treebank, with_heads


def test_an_endless_input_is_parsed_in_order_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr(streaming, "_CHUNK_WORDS", 100)
    sentences = read(toy_treebank(40))
    chunks = streaming.parse_stream(random_model()[0], cycle(sentences), Options())
    results = next(chunks) + next(chunks)
    assert 200 <= sum(len(result.parses[0]) for result in results) < 240
    assert [result.parses[0].words for result in results] == [s.words for s in sentences[: len(results)]]


def test_a_long_sentence_is_left_blank_and_the_rest_is_parsed(command, write):
    path = write(with_heads([0, 1]) + with_heads([0, 1, 1, 1], "abcd") + with_heads([0]))
    outcome = command("parse", path, "--max-words", 3, "--output", path, status=3)
    assert "line 4: not parsed: 4 words" in outcome.err
    before, long, after = read(path.read_text())
    assert long.column(HEAD) == long.column(DEPREL) == ["_"] * 4
    assert "_" not in before.labels + after.labels


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_a_sentence_that_does_not_fit_in_memory_is_skipped_alone(command, write, monkeypatch, allocate):
    part_scores = Model.part_scores

    def greedy(self, encoded):
        if encoded.lengths.max() > 3:
            allocate(2**60)
        return part_scores(self, encoded)

    monkeypatch.setattr(Model, "part_scores", greedy)
    outcome = command("parse", write(with_heads([0]) * 2 + with_heads([0] * 4) + with_heads([0])), status=3)
    assert re.search("line 5: not parsed: .*memory", outcome.err)
    assert [sentence.labels for sentence in read(outcome.out)] == [["root"], ["root"], ["_"] * 4, ["root"]]


def test_a_giant_word_and_a_giant_sentence_come_back(command, write):
    giant = "x" * 1_000_000
    outcome = command("parse", write(f"a {giant}\n" + "b " * 20_000), "--format", "tokens", status=3)
    first, second = read(outcome.out)
    assert (first.words, len(second)) == (["a", giant], 20_000)
    assert "root" in first.labels
