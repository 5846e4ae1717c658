from itertools import islice, repeat

from hypothesis import given
from hypothesis import strategies as st

from semiparse_models.treebank.columns import MISC
from semiparse_models.treebank.text import read_text, read_tokens
from tests.models.support import seeded


def test_text_is_split_as_in_the_english_treebanks():
    first, second, third = read_text(["Dr. Lee can't", 'come. "Why?"', "", "A heading"], "test")
    assert first.words == ["Dr.", "Lee", "ca", "n't", "come", "."]
    assert first.column(MISC) == ["_", "_", "SpaceAfter=No", "_", "SpaceAfter=No", "_"]
    assert first.comment("text") == "Dr. Lee can't come."
    assert second.words == ['"', "Why", "?", '"']
    assert [sentence.first_line for sentence in (first, second, third)] == [1, 2, 4]
    assert [sentence.comment("sent_id") for sentence in (first, second, third)] == ["1", "2", "3"]


@seeded
@given(st.lists(st.text(st.sampled_from("aB .?!\"'-(\t\xa0\u2028\u200b。你🙂"), max_size=30), max_size=4))
def test_no_character_is_lost_and_spaces_can_be_rebuilt(lines):
    sentences = list(read_text(lines, "test"))
    assert "".join(word for sentence in sentences for word in sentence.words) == "".join(
        "".join(lines).split()
    )
    for sentence in sentences:
        pairs = zip(sentence.words, sentence.column(MISC), strict=True)
        assert "".join(word + " " * (misc == "_") for word, misc in pairs).strip() == sentence.comment("text")


def test_endless_text_without_blank_lines_streams():
    sentences = list(islice(read_text(repeat("on the mat. The cat sat"), "test"), 1, 1500))
    assert {sentence.comment("text") for sentence in sentences} == {"The cat sat on the mat."}
    assert [sentence.first_line for sentence in sentences] == list(range(1, 1500))


def test_a_giant_run_of_punctuation_is_one_word():
    (sentence,) = read_text(["see " + "(" * 100_000], "test")
    assert sentence.words == ["see", "(" * 100_000]


def test_tokens_are_split_at_white_space_only():
    first, second = read_tokens(["# it  costs\t10\xa0000", " ", "can't."], "test")
    assert first.words == ["#", "it", "costs", "10", "000"]
    assert (second.words, second.first_line) == (["can't."], 3)
