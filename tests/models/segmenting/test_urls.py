"""URLs and e-mail addresses are one word each, whatever the segmenter would make of them."""

import pytest
import torch

from semiparse_models.network.edit_scripts import EditScript
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.segmenting.urls import find_urls
from tests.models.support import built_in_segmenter, segment, untrained_segmenter

ADDRESSES = [
    "https://example.com/docs/index.html",
    "HTTP://EXAMPLE.ORG/A",
    "www.example.net",
    "example.co.uk",
    "bit.ly/3xY-_z",
    "https://example.org/wiki/Mole_(unit)",
    "https://example.org/wiki/第2次",
    "https://пример.рф/путь",
    "http://localhost:8080/a?ids[]=1&q=it's#top",
    "http://[::1]:80/",
    "https://user:word@example.org/{id}/@51.5,-0.1,15z",
    "https://example.org/2020/https://example.net/",
    "git+ssh://git@example.org/x.git",
    "file:///etc/hosts",
    "first.last+tag@mail.example.co.uk",
    "o'brien@example.ie",
    "shorte...@example.org",
    "mailto:me@example.org?subject=Hi",
]
AROUND = [
    "{}",
    "({})",
    "[{}]",
    "<{}>",
    '"{}"',
    "'{}'",
    "“{}”",
    "«{}»",
    "[a]({}).",
    "**{}**",
    "{}, a",
    "{}?!",
    "a:{}…",
    "{}.[1]",
    "见{}。",
]


@pytest.mark.parametrize(
    "segmenter",
    [
        built_in_segmenter,
        lambda: untrained_segmenter((99, 0, 0)),
        lambda: untrained_segmenter((0, 99, 0)),
        lambda: untrained_segmenter((0, 0, 99)),
    ],
    ids=["built-in", "never cuts", "always cuts", "always ends"],
)
def test_an_address_is_a_word_without_what_is_around_it(segmenter):
    lines = [
        line for each in ADDRESSES for around in AROUND for line in (f"See {around.format(each)} now", "")
    ]
    words = [word for sentence in segment(lines, segmenter()) for word in sentence.words]
    assert [word for word in words if word in ADDRESSES] == [each for each in ADDRESSES for _ in AROUND]


def test_an_address_stays_whole_across_windows():
    address = "https://example.org" + "/a1" * 300
    assert address in [
        word
        for each in segment(["a " * 250 + address], untrained_segmenter((0, 99, 0)))
        for word in each.words
    ]


def test_an_address_is_no_multiword_token():
    conventions = Conventions(
        spaced_words=False, expansions=[EditScript(), EditScript("", "", "que", "\tque")]
    )
    segmenter = Segmenter(untrained_segmenter().settings, conventions).eval()
    segmenter.emission.bias.data = torch.tensor([99.0, 0, 0] * 2)
    segmenter.expander.bias.data[1] = 99
    found = segment(["locumque www.a.org/atque"], segmenter)
    assert [word for each in found for word in each.words] == ["locum", "que", "www.a.org/atque"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("and/or U.S./Canada e.g. 3.5km/h Node.js/React end.It me@home @name.com", []),
        ("http://a.org/x,http://b.org", ["http://a.org/x", "http://b.org"]),
        ("so...me@a.org's _www.a.org_ www.a.org/x(see", ["me@a.org", "www.a.org", "www.a.org/x"]),
        ("见www.a.org/a然后", ["www.a.org/a"]),
    ],
)
def test_where_an_address_ends(text, expected):
    assert [text[start:end] for start, end in find_urls(text)] == expected
