"""CoNLL files are read and written without loss, and malformed ones are refused by line."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semiparse_models import InputError
from semiparse_models.files.writing import open_output
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.sentence import DEPREL, HEAD
from semiparse_models.treebank.trees import read_tree
from tests.models.support import CASES, CLEAN, read, seeded, with_heads

fields = st.text(
    st.characters(exclude_characters="\t\n\r\0", exclude_categories=["Cs"])
    | st.sampled_from(" #=|_\u2028\x85\x0c\xa0"),
    min_size=1,
    max_size=4,
)


@st.composite
def blocks(draw):
    """The lines of a sentence, as lists of columns."""
    lines = [["#" + comment] for comment in draw(st.lists(fields, max_size=3))]
    for word in range(1, draw(st.integers(1, 3)) + 1):
        identifiers = [f"{word}-{word + 1}"] * draw(st.booleans()) + [str(word)]
        identifiers += [f"{word}.1"] * draw(st.booleans())
        lines += [[identifier, *draw(st.lists(fields, min_size=9, max_size=9))] for identifier in identifiers]
    return lines


def as_text(document):
    return "".join("".join("\t".join(line) + "\n" for line in block) + "\n" for block in document)


@seeded
@given(
    st.lists(blocks(), max_size=2),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_reading_and_writing_changes_only_heads_and_labels(tmp_path_factory, document, end, encoding, cut):
    path = tmp_path_factory.getbasetemp() / "property.conllu"
    text = as_text(document)
    path.write_bytes((text.removesuffix("\n\n") if cut else text).replace("\n", end).encode(encoding))
    sentences = read_treebank(path)
    assert "".join(map(str, sentences)) == text

    with open_output(path) as stream:
        for sentence in sentences:
            stream.write(str(sentence.with_columns({HEAD: "7" * len(sentence), DEPREL: "x" * len(sentence)})))
    for line in (line for block in document for line in block if line[0].isdecimal()):
        line[6:8] = "7", "x"
    assert path.read_bytes() == as_text(document).encode()


@pytest.mark.parametrize("name", ["windows", "utf16", "blank-lines"])
def test_variants_parse_as_the_clean_file(command, name):
    assert command("parse", CASES / f"accept/{name}.conllu").out == command("parse", CLEAN).out


def test_decomposed_accents_parse_alike_and_stay_decomposed(command, write):
    decomposed = write(unicodedata.normalize("NFD", CLEAN.read_text("utf-8")))
    expected = unicodedata.normalize("NFD", command("parse", CLEAN, "--confidence").out)
    assert command("parse", decomposed, "--confidence").out == expected


@pytest.mark.parametrize(
    "path", sorted([*CASES.glob("accept/*"), *CASES.glob("refuse*/*")]), ids=lambda path: path.stem
)
def test_parse_keeps_all_but_heads_and_labels(command, path):
    if path.parent.name == "refuse":
        assert command("parse", path, status=1).out == ""
        return
    before, after = read_treebank(path), read(command("parse", path).out)
    assert len(before) == len(after)
    for old, new in zip(before, after, strict=True):
        assert read_tree(new).count(0) == 1
        assert str(new.with_columns({HEAD: old.column(HEAD), DEPREL: old.labels})) == str(old)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("short-line", "line 2: 4 columns where 10 are expected"),
        ("missing-blank-line", "line 2: word IDs restart without a blank line"),
        ("spaces-for-tabs", "line 3: columns are separated by spaces, not tabs"),
        ("latin1", "line 2: not UTF-8"),
    ],
)
def test_a_refusal_names_the_line_and_leaves_the_output(command, write, name, message):
    output = write("precious", "output.conllu")
    outcome = command("parse", CASES / f"refuse/{name}.conllu", "--output", output, status=1)
    assert f"{name}.conllu, {message}" in outcome.err
    assert output.read_text() == "precious"
    assert list(output.parent.iterdir()) == [output]


def test_comments_with_no_words_pass_through(command, write):
    assert command("parse", write("# a header\n\n" + with_heads([0]))).out.startswith("# a header\n\n1\t")


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([2, 3, 2], r"line 2: the heads form a cycle \(2 -> 3 -> 2\)"),
        ([0, 2], r"line 2: the heads form a cycle \(2 -> 2\)"),
        ([0, 1, 0], "line 3: a second root"),
        ([0, 3], "line 2: head 3 is out of range"),
        ([-1, 0], "line 1: head -1 is out of range"),
        ([0, "1.0"], "line 2: the head '1.0' is not"),
        ([0, "_"], "line 2: the word has no head"),
    ],
)
def test_faults_in_a_tree_are_named_by_line(heads, message):
    with pytest.raises(InputError, match=message):
        read_tree(read(with_heads(heads))[0])


def test_a_gap_in_the_ids_is_refused():
    with pytest.raises(InputError, match="line 2: the ID is '3' where 2 is expected"):
        read(with_heads([0, 1]).replace("\n2\t", "\n3\t"))
