"""JSON Lines."""

import json

import pytest

from semiparse_models import Parser
from tests.models.support import words_of

TEXTS = [
    "The mice weren't there.\r\nWe left.",
    "",
    " \n",
    "\ufeffZoe\u0308 sang 🎵\u2028• Next",
    "Cut \ud83d off\x00",
]


def parse(command, write, text, *options, status=0):
    return command("parse", write(text), "--format", "jsonl", *options, status=status)


def records(outcome):
    return [json.loads(line) for line in outcome.out.split("\n")[:-1]]


def test_each_text_is_parsed_as_by_itself(command, write):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)
    parser = Parser.load()
    for text, record in zip(TEXTS, records(parse(command, write, lines, "--confidence")), strict=True):
        for sentence, expected in zip(
            record["sentences"], parser.parse_text(text, confidence=True), strict=True
        ):
            assert sentence["tree_prob"] == pytest.approx(float(expected.metadata["tree_prob"]), rel=1e-2)
            assert sentence["end_char"] == expected[-1]["misc"]["end_char"]
            for word, token in zip(sentence["words"], words_of(expected), strict=True):
                assert all(
                    word[key] == token[key]
                    for key in ("id", "form", "lemma", "upos", "xpos", "head", "deprel")
                )
                assert all(word[key] == token["misc"][key] for key in ("start_char", "end_char"))
                assert word["head_prob"] == pytest.approx(float(token["misc"]["HeadProb"]), abs=1e-3)


def test_other_fields_come_back_to_the_letter(command, write):
    start = '{"n":1.10,"big": 1e999, "id": %s, "é": "\\u00e9", "a": [{"a": 1, "a": 2}], "text": null' % (
        "9" * 5000
    )
    outcome = parse(command, write, f"\ufeff{start}}} \r\n\r\n{start}}}")
    assert outcome.out == f'{start}, "sentences": []}}\n' * 2


def test_both_fields_can_be_named(command, write):
    (record,) = records(
        parse(command, write, '{"body": "Rain fell", "sentences": 1}', "--field", "body", "--into", 'u"d')
    )
    assert record["sentences"] == 1
    assert [word["head"] for word in record['u"d'][0]["words"]] == [2, 0]
    assert "for --format jsonl" in command("parse", "--text", "Hi", "--field", "body", status=1).err


def test_k_best_trees_follow_each_other_and_a_long_sentence_has_no_heads(command, write):
    lines = '{"text": "Rain fell"}\n{"text": "It is far too long"}'
    outcome = parse(command, write, lines, "--kbest", 2, "--max-words", 3, status=3)
    short, long = records(outcome)
    assert [(tree["rank"], tree["words"][0]["head"]) for tree in short["sentences"]] == [(1, 2), (2, 0)]
    assert [word["head"] for word in long["sentences"][0]["words"]] == [None] * 5
    assert "line 2: not parsed" in outcome.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "not JSON at column 2"),
        ("{'text': 'Hi'}", "not JSON"),
        ('[{"text": "Hi"}]', "not a JSON object"),
        ('{"body": "Hi"}', "the record has no field 'text' (it has 'body')"),
        ('{"text": 7}', "the field 'text' is neither a string nor null"),
        ('{"text": "Hi", "sentences": 1}', "the record has a field 'sentences' already"),
        ("[" * 1_000_000, "the record is nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_record_is_named(command, write, line, message):
    assert f"line 2: {message}" in parse(command, write, '{"text": "Hi"}\n' + line, status=1).err


def test_the_format_is_suggested(command, write):
    assert "--format jsonl" in command("parse", write('{"text": "Hi"}'), status=1).err
