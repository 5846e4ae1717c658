"""The output leads back to its source: the file, the paragraph, the line and the characters."""

import io
import json
from urllib.parse import unquote

import conllu
import pytest
from udtools.validator import Validator

from semiparse_models import Parser, limits
from semiparse_models.corpus import shards
from semiparse_models.treebank.tokens import raw_text
from tests.models.support import CASES, conll, read

PARAGRAPHS = CASES / "text/paragraphs.txt"
NAMES = [
    "a.txt",
    "a.txt-1",
    "in/a.txt",
    "in%2Fa.txt",
    "two words.txt",
    "caf\xe9",
    "cafe\u0301",
    "a\nb",
    "书",
    "\udcff",
]


def having(key, sentences):
    return [number for number, sentence in enumerate(sentences, 1) if key in sentence.metadata]


def assert_offsets(sentences, text):
    for word in (word for sentence in sentences for word in sentence):
        assert text[int(word["misc"]["start_char"]) : int(word["misc"]["end_char"])] == word["form"]


def assert_valid(text):
    log = io.StringIO()
    validator = Validator(lang="en", level=2, output=log)
    state = validator.validate_end(validator.validate_file_handle(io.StringIO(text)))
    assert state.passed(), log.getvalue()


def test_documents_paragraphs_and_offsets(command):
    text = PARAGRAPHS.read_text()
    written = command("parse", PARAGRAPHS, "--format", "text").out
    assert "".join(each.serialize() for each in Parser.load().parse_text(text)) == written
    sentences = conllu.parse(written)
    assert (having("newdoc", sentences), having("newpar", sentences)) == ([1], [1, 2, 4])
    assert_offsets(sentences, text)
    assert raw_text(read(written)) == "Annual Report\n\nSales rose. Costs fell.\n\nOutlook\n\n"


def test_records_have_their_paragraphs(command, write):
    records = write(2 * (json.dumps({"text": PARAGRAPHS.read_text()}) + "\n"))
    for line in command("parse", records, "--format", "jsonl").out.splitlines():
        assert [each["newpar"] for each in json.loads(line)["sentences"]] == [True, True, False, True]


@pytest.mark.parametrize("format", ["text", "lines"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_offsets_are_into_the_whole_file_as_python_reads_it(command, write, monkeypatch, format, encoding):
    monkeypatch.setattr(shards, "_TEXT_CHARACTERS", 1)
    path = write("\r\n\r\nRain 🙂 fell.\r\n\r\n\ufeffIt\u2028stopped.\r\n\r\n  We left.".encode(encoding))
    sentences = conllu.parse(command("parse", path, "--format", format).out)
    assert (len(sentences), having("newdoc", sentences)) == (3, [1])
    assert_offsets(sentences, path.read_text(encoding))


def test_each_line_is_one_sentence_with_the_lines_number(command, write, monkeypatch):
    lines = ["It rained. We didn't go.", "", " \u200b", "- and then\fthe sun", "came out " * 140, ""]
    for size in (10**5, 1):
        monkeypatch.setattr(shards, "_TEXT_CHARACTERS", size)
        found = read(command("parse", write("\n".join(lines)), "--format", "lines").out)
        assert [each.comment("sent_id") for each in found] == ["1", "4", "5"]
        assert found[0].words == ["It", "rained", ".", "We", "did", "n't", "go", "."]
        assert [len(each) for each in found[1:]] == [5, 280]
    assert len(read(command("parse", CASES / "text/one-post-a-line.txt", "--format", "lines").out)) == 2


def test_a_line_is_never_two_sentences(command, write, monkeypatch):
    monkeypatch.setattr(limits, "SENTENCE_TOKENS", 3)
    message = command("parse", write("a b c\na b c d"), "--format", "lines", status=1).err
    assert "line 2: the sentence is over the limit of 3 tokens" in message


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("text", []),
        ("text", ["--kbest", 2, "--confidence"]),
        ("lines", ["--kbest", 2]),
        ("tokens", ["--tag"]),
    ],
)
def test_a_folders_joined_output_is_valid_and_names_its_files(
    command, tmp_path, monkeypatch, format, options
):
    monkeypatch.setattr(shards, "_TEXT_CHARACTERS", 1)
    (tmp_path / "texts/in").mkdir(parents=True)
    for name in NAMES:
        (tmp_path / "texts" / name).write_text(PARAGRAPHS.read_text())
    command("parse", tmp_path / "texts", "--format", format, "--output", tmp_path / "out", *options)
    outputs = [(tmp_path / "out" / name).read_text("utf-8") for name in NAMES]
    assert_valid("".join(outputs))
    for name, sentences in zip(NAMES, map(conllu.parse, outputs), strict=True):
        assert having("newdoc id", sentences) == [1]
        assert unquote(sentences[0].metadata["newdoc id"], errors="surrogateescape") == name
        assert unquote(sentences[-1].metadata["sent_id"], errors="surrogateescape").startswith(f"{name}-")
    joined = command("parse", *(tmp_path / "texts" / name for name in NAMES), "--format", format, *options)
    assert joined.out == "".join(outputs)


def test_every_hard_text_gives_valid_output(command):
    assert_valid(command("parse", *sorted(CASES.glob("text/*")), "--format", "text").out)


def test_the_validator_sees_a_repeated_id(command):
    with pytest.raises(AssertionError, match="non-unique-sent-id"):
        assert_valid(2 * command("parse", PARAGRAPHS, "--format", "text").out)


def test_only_ids_that_are_made_get_the_files_name(command, write):
    sentence = conll(("Rain", "NOUN", "_", "_"))
    files = [write(sentence, "a"), write(f"# sent_id = 7\n{sentence}{sentence}", "b")]
    found = read(command("parse", *files, "--kbest", 1).out)
    assert [each.comment("sent_id") for each in found] == ["a-1-1", "7-1", "b-2-1"]
