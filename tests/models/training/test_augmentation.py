"""Data augmentation, and the segmenter's examples."""

import re
from random import Random

import pytest

from semiparse_models.recipes.loading import load_recipe
from semiparse_models.training.augmentation import Augmenter, attach_punctuation, detach_punctuation, typeset
from semiparse_models.training.segmenter_examples import make_segmenter_examples
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import Token, text_of, tokens_of
from tests.models import toy_language
from tests.models.support import CASES, conll, read

NEVER_ALONE = re.compile(r"[\s\xad\u200b\U0001f3fb-\U0001f3ff]")  # The last are skin tones.
SETTINGS = load_recipe("pipeline", ["variants.text=0.9", "variants.capitals=0.3"]).variants


def varied(treebank):
    variants, rng = Augmenter(treebank, SETTINGS), Random(0)
    return [variants.augment([tokens_of(each) for each in treebank[:5]], rng) for _ in range(200)]


def named(*abbreviations):
    rows = [("Ann", "PROPN", 2, "nsubj"), ("said", "VERB", 0, "root"), ("run", "VERB", 2, "ccomp")]
    return read(conll(*rows, *((word, "X", 2, "dep") for word in [*abbreviations, "."])))


def test_spacing_and_typography():
    tokens = list(map(Token, """He said " it 's ( nearly ) done -- now ... " .""".split()))  # noqa: SIM905
    assert text_of(tight := attach_punctuation(tokens)) == 'He said "it \'s (nearly) done--now...". '
    assert text_of(typeset(tight)) == "He said “it ’s (nearly) done—now…”. "
    assert detach_punctuation(tight) == tokens


@pytest.mark.parametrize(
    "treebank",
    [
        read(toy_language.treebank(9)),
        read(toy_language.without_spaces(9)),
        read(conll((".", "X", 0, "root"))),
        read(conll((" ", "X", 0, "root"), ("\xad", "X", 1, "dep"), ("a ", "X", 1, "dep"))),
        read_treebank(CASES / "accept/odd-words.conllu"),
        named(*(letter + "x." for letter in "abcdefghij")),
    ],
)
def test_the_boundaries_of_an_example_give_its_tokens_back(treebank):
    for paragraph in varied(treebank):
        found = ""
        for example in make_segmenter_examples(paragraph, Random(0)):
            characters = [each for piece in example.window.pieces for each in piece.characters]
            found += "".join(
                each + ["", "¦", "¦"][cut] for each, cut in zip(characters, example.boundaries, strict=True)
            )
        forms = [NEVER_ALONE.sub("", token.form) for sentence in paragraph for token in sentence]
        assert [*filter(None, NEVER_ALONE.sub("", found).split("¦"))] == [*filter(None, forms)]


def test_abbreviations_are_added_only_where_the_treebank_has_them():
    def has_titles(treebank):
        forms = {token.form for paragraph in varied(treebank) for each in paragraph for token in each}
        return not forms.isdisjoint(SETTINGS.before_names)

    assert has_titles(named(*(letter + "x." for letter in "abcdefghij")))
    assert not has_titles(named("ax."))
