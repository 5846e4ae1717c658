"""Which new tokens an expansion applies to."""

from itertools import product

import torch

from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.training.segmenter_examples import learn_conventions
from semiparse_models.treebank.tokens import Token, sentence_from_tokens
from tests.models.support import untrained_segmenter

PLURALS = ["".join(letters) + "s" for letters in product("bcdfg", "aeiou", "lnt")]


def treebank(*tokens):
    """A bar parts the words of a multiword token."""
    parts = [token.split("|") for token in tokens]
    return [
        sentence_from_tokens(
            [Token("".join(its), True, tuple(its) * bool(its[1:])) for its in parts], {}, "", 1
        )
    ]


def always_split(conventions, *forms):
    segmenter = Segmenter(untrained_segmenter().settings, conventions).eval()
    segmenter.expander.bias.data[1:] = 99
    states = torch.zeros(len(forms), segmenter.expander.in_features)
    return [
        "|".join(words) or form for form, words in zip(forms, segmenter.expand(states, forms), strict=True)
    ]


def test_only_a_productive_edit_splits_a_new_token():
    conventions = learn_conventions(treebank("can|not", "it|s", "men|s", "locum|que", "suas|que", *PLURALS))
    expected = ["Can|not", "knot", "it|s", "vans", "arma|que"]
    assert always_split(conventions, "Cannot", "knot", "its", "vans", "armaque") == expected


def test_fine_tuning_only_loosens():
    known = learn_conventions(treebank("can|not", "it|s", *PLURALS))
    extended = learn_conventions(treebank("do|not", "may|not", "men|s", "locum|que", *PLURALS), known)
    expected = ["will|not", "it|s", "men|s", "vans", "arma|que"]
    assert always_split(extended, "willnot", "its", "mens", "vans", "armaque") == expected
