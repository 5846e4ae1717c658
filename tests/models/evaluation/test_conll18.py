"""`evaluate --align`, against the official scorer."""

import io
import json
import random
import re
import unicodedata
from itertools import pairwise

import pytest
from udtools import udeval

from semiparse_models.evaluation.conll18 import score_aligned
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import raw_text
from tests.models.support import CLEAN, TREEBANKS, conll, needs_treebanks, read

MEASURES = [
    "Tokens",
    "Sentences",
    "Words",
    "UPOS",
    "XPOS",
    "UFeats",
    "Lemmas",
    "UAS",
    "LAS",
    "CLAS",
    "MLAS",
    "BLEX",
]


def official(gold, predicted):
    scores = udeval.evaluate(
        *(udeval.load_conllu(io.StringIO(each), "test", {}) for each in (gold, predicted))
    )
    return {name: scores[name] for name in MEASURES}


def split(items, rng, odds):
    boundaries = [0, *(at for at in range(1, len(items)) if rng.random() < odds), len(items)]
    return [items[start:end] for start, end in pairwise(boundaries)]


def annotated_at_random(text, rng):
    lines = []
    for tokens in split(split(text, rng, 0.5), rng, 0.2):
        words = [rng.choices(["a", "A", "b", "ab", "a b"], k=rng.choice([0, 0, 2, 3])) for _ in tokens]
        count, number = sum(len(each) or 1 for each in words), 0
        root = rng.choice([1, count])
        for token, its_words in zip(tokens, words, strict=True):
            form = " ".join(token) if rng.random() < 0.1 else token
            if its_words:
                lines.append("\t".join([f"{number + 1}-{number + len(its_words)}", form, *"________"]))
            for word in its_words or [form]:
                number += 1
                head = 0 if number == root else rng.choice([root, number + (1 if root > number else -1)])
                features = ["_", "Case=Nom|Typo=Yes", "Case=Nom|Mood=Ind", "Mood=Ind|Case=Nom", "Case=Nom"]
                lemma, upos, xpos, feats = map(rng.choice, ["_xy", "NV", "_n", features])
                label = rng.choice(["obl", "obl:at", "obl", "case", "case:x", "punct"])
                lines.append(f"{number}\t{word}\t{lemma}\t{upos}\t{xpos}\t{feats}\t{head}\t{label}\t_\t_")
        lines.append("")
    return "\n".join(lines) + "\n"


def test_random_files_count_as_in_udeval():
    for seed in range(500):
        rng = random.Random(seed)
        text = "".join(rng.choices("aab\u200b\xad", k=rng.randint(1, 25)))
        gold, predicted = (annotated_at_random(text, rng) for _ in range(2))
        scores = official(gold, predicted).items()
        expected = {name: (score.correct, score.gold_total, score.system_total) for name, score in scores}
        assert score_aligned(read(gold), read(predicted)) == expected, seed


@needs_treebanks
@pytest.mark.parametrize("name", ["en_ewt_latest", "la_circse", "vi_vtb", "wo_wtb", "zh_gsdsimp"])
def test_real_text_scores_as_in_udeval(command, write, tmp_path, name):
    sentences = read_treebank(TREEBANKS / name / "dev.conllu")[:25]
    gold, parsed = write("".join(map(str, sentences))), tmp_path / "parsed.conllu"
    command(
        "parse",
        write(raw_text(sentences), "text"),
        "--format",
        "text",
        "--output",
        parsed,
        "--max-words",
        2000,
    )
    report = json.loads(command("evaluate", gold, parsed, "--align", "--json").out)
    assert list(report) == MEASURES
    for measure, score in official(gold.read_text(), parsed.read_text()).items():
        expected = {"precision": 100 * score.precision, "recall": 100 * score.recall, "f1": 100 * score.f1}
        assert report[measure] == pytest.approx(expected)


def test_the_table_and_the_advice_to_align(command, write):
    gold = write(conll(("Café", "X", 0, "root"), ("s", "X", 1, "dep"), (".", "X", 1, "punct")), "gold")
    parsed = write(unicodedata.normalize("NFD", conll(("Cafés", "X", 0, "root"), (".", "X", 1, "punct"))))
    assert "--align" in command("evaluate", gold, parsed, status=1).err
    rows = {
        name: rest
        for name, *rest in map(str.split, command("evaluate", gold, parsed, "--align").out.splitlines())
    }
    assert (rows["Words"], rows["LAS"]) == (["50.00", "33.33", "40.00"], ["0.00"] * 3)


def test_what_reading_raw_text_drops_is_no_other_text(command, write):
    invisible = "1-2\t\u200b" + "\t_" * 8 + "\n"
    gold = invisible + conll(
        *zip(["x", "y", "\xad", "e", "\u0301", "b"], "X" * 6, "011111", "_" * 6, strict=True)
    )
    scores = score_aligned(read(gold), read(conll(("\xe9", "X", 0, "root"), ("b", "X", 1, "dep"))))
    assert scores["Words"] == (1, 6, 2)


def test_another_text_is_refused_at_the_first_difference(command, write):
    gold = write(conll(("One", "X", 0, "root")) + conll(("two", "X", 0, "root")), "gold")
    other = write(conll(("One", "X", 0, "root"), ("too", "X", 1, "dep")), "other")
    message = command("evaluate", gold, other, "--align", status=1).err
    assert f"'two' ({gold}, line 3), where the predicted one has 'too' ({other}, line 2)" in message
    short = write(conll(("One", "X", 0, "root")), "short")
    assert "the predicted one ends" in command("evaluate", gold, short, "--align", status=1).err
    assert "no sentences" in command("evaluate", gold, write(""), "--align", status=1).err


def test_unparsed_words_are_wrong_and_are_warned_of(command, write):
    gold, parsed = write(conll(("Hi", "X", 0, "root")), "gold"), write(conll(("Hi", "X", "_", "_")))
    outcome = command("evaluate", gold, parsed, "--align", "--json")
    assert [json.loads(outcome.out)[name]["f1"] for name in ("UPOS", "UAS")] == [100, 0]
    assert "count as errors" in outcome.err


@pytest.mark.parametrize("option", [["--against", CLEAN], ["--convention", "ptb"]])
def test_options_that_need_the_same_words_are_refused(command, option):
    assert "--align scores one file" in command("evaluate", CLEAN, CLEAN, "--align", *option, status=1).err


def test_an_endless_overlap_is_refused(command, write):
    path = write("1-4000\tab" + "\t_" * 8 + "\n" + conll(*[("a", "X", 0, "root")] * 4000))
    assert "over the limit of 10,000,000" in command("evaluate", path, path, "--align", status=1).err


def test_a_few_changes_to_the_same_words_count_as_in_udeval():
    """Independent files seldom agree on a word and all its function words, as MLAS needs."""
    for seed in range(150):
        rng = random.Random(seed)
        gold = annotated_at_random("ab" * 15, rng)
        changes = {
            "\tN\t": "\tV\t",
            "\tcase\t": "\tobl\t",
            "\tobl\t": "\tcase\t",
            "Nom": "Acc",
            "\tx\t": "\ty\t",
        }
        pieces = re.split(f"({'|'.join(changes)})", gold)
        predicted = "".join(changes.get(each, each) if rng.random() < 0.15 else each for each in pieces)
        scores = official(gold, predicted).items()
        expected = {name: (score.correct, score.gold_total, score.system_total) for name, score in scores}
        assert score_aligned(read(gold), read(predicted)) == expected, seed
