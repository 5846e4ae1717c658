import re
import signal
import subprocess
from functools import partial
from itertools import cycle

import pytest
import torch

from semiparse_models.network.model import Model
from semiparse_models.parsing import streaming
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.columns import DEPREL, HEAD
from tests.models.support import CLEAN, COMMAND, random_model, read, toy_treebank, with_heads


@pytest.fixture
def pipeline():
    """`parse` between two pipes, once it has answered a first sentence with its input still open."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A job in the background ignores SIGINT, and so would its children.
    hears = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    arguments = [*COMMAND, "parse", "--format", "tokens"]
    with subprocess.Popen(arguments, text=True, preexec_fn=hears, **pipes) as process:
        try:
            process.stdin.write("Rain fell .\n")
            process.stdin.flush()
            assert process.stdout.readline() == "# sent_id = 1\n"
            yield process
        finally:
            process.kill()


def test_a_closed_pipe_is_quiet(pipeline):
    pipeline.stdout.close()
    pipeline.stdin.write("More rain fell .\n")
    pipeline.stdin.flush()
    assert pipeline.stderr.read() == ""
    assert pipeline.wait() == 1


def test_ctrl_c_is_quiet(pipeline):
    pipeline.send_signal(signal.SIGINT)
    assert pipeline.stderr.read().strip() == ""
    assert pipeline.wait() == 130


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
    distribution = Model.distribution

    def greedy(self, scores, lengths):
        if lengths.max() > 3:
            allocate(2**60)
        return distribution(self, scores, lengths)

    monkeypatch.setattr(Model, "distribution", greedy)
    outcome = command("parse", write(with_heads([0]) * 2 + with_heads([0] * 4) + with_heads([0])), status=3)
    assert re.search("line 5: not parsed: .*memory", outcome.err)
    assert [sentence.labels for sentence in read(outcome.out)] == [["root"], ["root"], ["_"] * 4, ["root"]]


def test_a_giant_word_and_a_giant_sentence_come_back(command, write):
    giant = "x" * 1_000_000
    outcome = command("parse", write(f"a {giant}\n" + "b " * 20_000), "--format", "tokens", status=3)
    first, second = read(outcome.out)
    assert (first.words, len(second)) == (["a", giant], 20_000)
    assert "root" in first.labels


def test_missing_files_and_folders_are_named(command, tmp_path):
    assert "absent.conllu: No such file" in command("parse", tmp_path / "absent.conllu", status=1).err
    assert "there is no folder" in command("parse", CLEAN, "--output", tmp_path / "a/b", status=1).err
    assert "not both" in command("parse", CLEAN, "--text", "Hi", status=1).err
