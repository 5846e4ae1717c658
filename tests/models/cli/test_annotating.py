"""The manual's page on building a treebank, followed by an annotator who knows the toy grammar."""

import re
import shlex
import subprocess

import pytest

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.treebank.conll import read_treebank
from tests.manual import ROOT
from tests.models.support import read, toy_treebank


def console_blocks():
    page = (ROOT / "docs/parser/annotating.md").read_text("utf-8")
    return [
        block.replace("$ ", "")
        for block in re.findall(r"^```console\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    ]


@pytest.mark.usefixtures("without_checkpoints")
def test_a_round_of_the_loop_teaches_the_model_the_annotators_labels(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(block):
        lines = (shlex.split(line) for line in block.splitlines())
        return "".join(
            command(*words[1:]).out if words[0] == "semiparse" else subprocess.check_output(words, text=True)
            for words in lines
        )

    def sentences(name):
        return read_treebank(tmp_path / f"{name}.conllu")

    gold = {tuple(each.words): each for each in read(toy_treebank(300)) if "near" in each.words}
    held_out = [gold.pop(words) for words in list(gold)[:15]]
    (tmp_path / "held-out.conllu").write_text("".join(map(str, held_out)))
    (tmp_path / "texts.txt").write_text("\n\n".join(map(" ".join, gold)))
    parse, choose, complete, fine_tune, again, analyse = console_blocks()

    run(parse + choose)
    batch = sentences("batch")
    assert (len(batch), len(sentences("pool"))) == (20, len(gold) - 20)
    assert any("_" in each.labels for each in batch)

    truths = [gold[tuple(each.words)] for each in batch]
    before = evaluate(truths, batch, "ud-nopunct").percent("las")
    corrected = []
    for sentence, truth in zip(batch, truths, strict=True):
        is_mended = [label not in ("det", "amod", "case", "punct") for label in truth.labels]
        columns = {
            name: [
                value if mended else "_" for value, mended in zip(truth.column(name), is_mended, strict=True)
            ]
            for name in ("HEAD", "DEPREL")
        }
        corrected.append(sentence.with_columns(columns))
    (tmp_path / "batch.conllu").write_text("".join(map(str, corrected)))
    assert "obl:near" in run(complete)
    assert before < 95 < evaluate(truths, sentences("completed"), "ud-nopunct").percent("las")

    # With so few words, the defaults make only ten updates, which are too few for a new label.
    run(fine_tune.rstrip() + " --set training.update_words=50\n" + again)
    assert sum("obl:near" in each.labels for each in sentences("pool")) > 0.5 * len(sentences("pool"))
    run(choose)
    assert re.search(r"^nsubj +15 ", run(analyse), re.MULTILINE)
    assert evaluate(held_out, sentences("parsed"), "ud-nopunct").percent("las") > 90
    assert "<svg" in (tmp_path / "errors.html").read_text("utf-8")
