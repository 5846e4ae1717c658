"""Surface tokens and their spacing."""

import pytest

from semiparse_models.treebank.tokens import Token, raw_text, read_pretokenized, text_of, tokens_of
from tests.models.support import conll, read


def test_tokens_are_split_at_white_space_only():
    first, second = read_pretokenized(["# it  costs\t10\xa0000", " ", "can't."], "test")
    assert first.words == ["#", "it", "costs", "10", "000"]
    assert (second.words, second.first_line) == (["can't."], 3)


def test_a_treebanks_spaces_come_from_its_text_or_else_from_space_after():
    rows = "1-2\tdel\n1\tde\n2\tel\n2.1\tnone\n3\t!\n".replace("\n", "\t_" * 8 + "\n")
    marked = rows.replace("_\n", "Gloss=of|SpaceAfter=No\n", 1)
    for text in [f"# text = del!\n{rows}", marked, f"# text = another text\n{marked}"]:
        assert tokens_of(read(text)[0]) == [Token("del", False, ("de", "el")), Token("!")]
    assert text_of(tokens_of(read(rows)[0])) == "del ! "
    assert raw_text(read(f"{marked}\n{marked}\n# newpar id = 2\n{rows}")) == "del! del!\n\ndel !\n\n"


@pytest.mark.parametrize(("space", "expected"), [(" ", "a b a b\n\n"), ("", "abab\n\n")])
def test_no_space_after_every_sentence_is_believed_only_of_a_script_without_spaces(space, expected):
    sentence = f"# text = a{space}b\n" + conll(("a", "X", 0, "root"), ("b", "X", 1, "dep"))
    assert raw_text(read(sentence.replace("_\n\n", "SpaceAfter=No\n\n") * 2)) == expected
