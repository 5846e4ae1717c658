"""Made-up data and small recipes for the parser's tests. The trees are model-labelled."""

import json
import os
import random
import re
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st

from semiparse_models.cli import main
from semiparse_models.network.edit_scripts import EditScript
from semiparse_models.network.model import untrained_model
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.recipes.schema import SegmenterSettings
from semiparse_models.segmenting.decoding import read_raw_text
from semiparse_models.segmenting.pieces import read_windows
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.storage.folder import DEFAULT_MODEL
from semiparse_models.storage.serialization import load_segmenter
from semiparse_models.training.examples import make_examples
from semiparse_models.training.vocabulary import make_vocabulary
from semiparse_models.treebank.conll import read_conll

CASES = Path(__file__).parent / "cases"
CLEAN = CASES / "accept/clean.conllu"
TREEBANKS = Path(os.environ.get("SEMIPARSE_TREEBANKS") or Path(__file__).parents[3] / "shared/treebanks")
COMMAND = [sys.executable, "-m", "semiparse_models"]

needs_treebanks = pytest.mark.skipif(
    not TREEBANKS.is_dir(), reason=f"there are no treebanks in {TREEBANKS}: set SEMIPARSE_TREEBANKS"
)
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)

SMALL_NETWORK = [
    "network.lstm_layers=2",
    "network.lstm_size=24",
    *(f"network.{name}_size=12" for name in ("tag", "arc", "span", "boundary", "sibling", "label")),
    "training.update_words=80",
    "training.learning_rate=0.01",
]
SMALL = [*SMALL_NETWORK, "hashed.buckets=1024", "hashed.size=12"]

# For a test that only needs the model to learn an easy task, in as few updates as possible.
QUICK = ["network.lstm_layers=1", "network.dropout=0", "hashed.dropout=0", "training.learning_rate=0.03"]


built_in_segmenter = cache(lambda: load_segmenter(DEFAULT_MODEL))


def conll(*rows):
    """One sentence from rows of (word, tag, head, label)."""
    lines = (
        f"{number}\t{word}\t_\t{tag}\t_\t_\t{head}\t{label}\t_\t_\n"
        for number, (word, tag, head, label) in enumerate(rows, 1)
    )
    return "".join(lines) + "\n"


def with_heads(heads, labels=None):
    labels = labels or ["_"] * len(heads)
    words = ["the", "dog", "sees", "a", "small", "cat", "near", "every", "bird", "today"] * 3
    return conll(*zip(words, ["X"] * len(heads), heads, labels, strict=False))


def read(text):
    return list(read_conll(text.split("\n"), "test"))


def words_of(tokens):
    """A `TokenList` without its multiword tokens and empty nodes."""
    return tokens.filter(id=lambda number: isinstance(number, int))


def toy_treebank(size, seed=0):
    """Sentences of a small grammar. A phrase with "about" belongs to the subject, across the verb."""
    generator = random.Random(seed)

    def noun_phrase(rows, head, label):
        nouns = ["plan", "rumour"] if label == "nmod" else ["dog", "cat", "bird", "letter"]
        before = [(generator.choice(["the", "a"]), "DET", "det")]
        before += [(generator.choice(["small", "old"]), "ADJ", "amod")] * generator.randrange(3)
        noun = len(rows) + len(before) + 1
        rows += [[word, tag, noun, relation] for word, tag, relation in before]
        rows.append([generator.choice(nouns), "NOUN", head, label])
        return noun

    def sentence():
        rows = []
        subject = noun_phrase(rows, None, "nsubj")
        rows[-1][2] = verb = subject + 1
        rows.append([generator.choice(["sees", "likes", "finds"]), "VERB", 0, "root"])
        noun_phrase(rows, verb, "obj")
        if generator.random() < 0.5:
            word, head, label = generator.choice([("near", verb, "obl:near"), ("about", subject, "nmod")])
            rows.append(preposition := [word, "ADP", None, "case"])
            preposition[2] = noun_phrase(rows, head, label)
        return conll(*rows, (".", "PUNCT", verb, "punct"))

    return "".join(sentence() for _ in range(size))


def random_model(*changes, recipe="tiny", base=SMALL):
    """An untrained model whose scorers are not at zero, and some examples for it."""
    chosen = load_recipe(recipe, [*base, *changes])
    examples, _ = make_examples(read(toy_treebank(12)), chosen)
    torch.manual_seed(0)
    model = untrained_model(chosen, make_vocabulary(examples, chosen.at_most_one))
    for scorer in filter(None, [*model.scorers.values(), model.labeller, model.pointer]):
        torch.nn.init.normal_(scorer.weight)
    return model.eval(), examples


def train_arguments(treebank, output, *changes, dev=None, recipe="tiny", base=SMALL):
    files = ["--train", treebank, "--dev", dev or treebank, "--output", output]
    options = [part for change in [*base, *changes] for part in ("--set", change)]
    return [str(argument) for argument in ["train", "--recipe", recipe, *files, *options]]


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def without_places(text):
    """CoNLL-U without what leads back to the raw text that it was parsed from."""
    text = re.sub(r"^# (newdoc|newpar|sent_id).*\n", "", text, flags=re.MULTILINE)
    return re.sub(r"\|?start_char=\d+\|end_char=\d+", "", text).replace("\t\n", "\t_\n")


def sample_inputs():
    """The same sentences in each format. A few have over 12 words."""
    texts = [" ".join(sentence.words).capitalize() for sentence in read(toy_treebank(16))]
    return {
        "conllu": "\n# A remark\n\n\n" + toy_treebank(16).replace("\tdet\t_", "\tdet\t1:dep"),
        "tokens": "\n \n".join(texts),
        "lines": "\n \n".join(texts),
        "text": "\n\n".join(
            f"{first}\n{second}" for first, second in zip(texts[::2], texts[1::2], strict=True)
        ),
        "jsonl": "\n\n".join(json.dumps({"id": number, "text": text}) for number, text in enumerate(texts)),
    }


def ancestors(heads, word):
    found = []
    while word > 0 and len(found) <= len(heads):
        word = heads[word]
        found.append(word)
    return found


def is_tree(heads):
    return heads.count(0) == 1 and all(0 in ancestors(heads, word) for word in range(1, len(heads)))


def is_projective(heads):
    arcs = [sorted((head, word)) for word, head in enumerate(heads) if word]
    return not any(a < c < b < d for a, b in arcs for c, d in arcs)


@st.composite
def trees(draw, max_words=9):
    """Any single-rooted tree, projective or not."""
    order = draw(st.permutations(range(1, draw(st.integers(1, max_words)) + 1)))
    heads = [-1] + [0] * len(order)
    for count, word in enumerate(order[1:], 1):
        heads[word] = order[draw(st.integers(0, count - 1))]
    return heads


def run_command(*arguments):
    """Run the command in this process, and return its exit status. A traceback fails the test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["semiparse", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
    return stop.value.code


@cache
def untrained_segmenter(bias=(0, 0, 0)):
    """It cuts anywhere, inside words too, and joins across spaces."""
    torch.manual_seed(0)
    settings = SegmenterSettings(buckets=64, size=4, lstm_layers=1, lstm_size=4)
    segmenter = Segmenter(settings, Conventions(spaced_words=True, expansions=[EditScript()]))
    segmenter.emission.bias.data = torch.tensor(bias * 2, dtype=torch.float32)
    return segmenter.eval()


def segment(lines, segmenter=None):
    return read_raw_text(segmenter or built_in_segmenter(), read_windows(lines), "test")
