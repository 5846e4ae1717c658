"""Shards and folders, in one process."""

import gzip
import re

import pytest

from semiparse_models.corpus import folders, shards
from semiparse_models.corpus.folders import LEDGER
from semiparse_models.corpus.job import Format
from semiparse_models.files.lock import lock_folder
from semiparse_models.treebank.conll import read_treebank
from tests.models.support import CASES, CLEAN, contents, read, run_command, sample_inputs, toy_treebank
from tests.released.artefacts import PIPELINE


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "in/more").mkdir(parents=True)
    (tmp_path / "in/a.conllu").write_text(toy_treebank(3))
    (tmp_path / "in/more/b.conllu.gz").write_bytes(gzip.compress(toy_treebank(4, seed=1).encode()))
    (tmp_path / "in/.DS_Store").write_bytes(b"\0")
    return tmp_path / "in"


@pytest.fixture
def parse(command, corpus, toy_model, tmp_path):
    def run(*options, model=toy_model, status=0):
        return command(
            "parse", corpus, "--model", model, "--output", tmp_path / "out", *options, status=status
        ).err

    return run


@pytest.mark.parametrize("format", sample_inputs())
def test_shard_boundaries_change_no_number_line_or_column(command, write, toy_model, monkeypatch, format):
    arguments = [
        "parse",
        write(sample_inputs()[format]),
        "--format",
        format,
        "--model",
        toy_model,
        "--max-words",
        12,
        *["--segmenter", "built-in"] * Format(format).is_raw,
    ]
    whole = command(*arguments, "--kbest", 2, status=3)
    for name in ("_CONLL_CHARACTERS", "_TEXT_CHARACTERS"):
        monkeypatch.setattr(shards, name, 1)
    cut = command(*arguments, "--kbest", 2, status=3)
    assert cut.err == whole.err
    assert without_scores(cut.out) == without_scores(whole.out)


def without_scores(text):
    return re.sub(r"-?\d+\.\d+", "", text)


@pytest.mark.parametrize(
    "path", [*CASES.glob("refuse/*"), *CASES.glob("dialects/*")], ids=lambda path: path.name
)
def test_shard_boundaries_change_no_dialect_and_no_refusal(capfd, write, toy_model, monkeypatch, path):
    twice, outcomes = write(toy_treebank(1).encode() + (path.read_bytes() + b"\n") * 2), []
    for size in (10**6, 1):
        monkeypatch.setattr(shards, "_CONLL_CHARACTERS", size)
        status = run_command("parse", twice, "--model", toy_model)
        out, err = capfd.readouterr()
        outcomes.append((err, status or out))
    assert outcomes[0] == outcomes[1]


def test_each_output_has_its_inputs_name_and_a_single_files_bytes(
    command, parse, corpus, toy_model, tmp_path
):
    assert "2 parsed, 0 finished before, 0 failed" in parse()
    assert {path.name for path in contents(tmp_path / "out")} == {"a.conllu", "more", "b.conllu.gz", LEDGER}
    for name in ("a.conllu", "more/b.conllu.gz"):
        alone = tmp_path / (corpus / name).name
        command("parse", corpus / name, "--model", toy_model, "--output", alone)
        assert (tmp_path / "out" / name).read_bytes() == alone.read_bytes()


def test_a_second_run_does_only_what_has_changed(parse, corpus, tmp_path):
    parse()
    assert "0 parsed, 2 finished" in parse()
    (corpus / "a.conllu").write_text(toy_treebank(5))
    assert "1 parsed, 1 finished" in parse()
    (tmp_path / "out/a.conllu").unlink()
    assert "1 parsed, 1 finished" in parse()
    assert "2 parsed" in parse("--confidence")
    assert "2 parsed" in parse("--confidence", model="built-in")
    assert "2 parsed" in parse()
    assert "2 parsed" in parse("--overwrite")


def test_what_a_person_wrote_is_kept(parse, tmp_path):
    (output := tmp_path / "out/a.conllu").parent.mkdir()
    output.write_text("mine")
    assert "a.conllu was edited or not written by parse" in parse(status=1)
    assert output.read_text() == "mine"
    parse("--overwrite")
    output.write_text("corrected")
    assert "0 parsed, 2 finished" in parse()
    assert "1 parsed, 0 finished before, 1 failed" in parse("--mbr", status=1)
    assert output.read_text() == "corrected"


def test_what_a_killed_run_left_is_mended(parse, corpus, tmp_path):
    parse()
    old = (output := tmp_path / "out/a.conllu").read_bytes()
    (corpus / "a.conllu").write_text(toy_treebank(5))
    parse()
    # Noted, but not yet in its place.
    output.rename(partial := output.with_name(".partial-0123abcd-a.conllu"))
    output.write_bytes(old)
    with open(tmp_path / "out" / LEDGER, "a") as ledger:
        ledger.write('{"version": 1, "na')
    assert "1 parsed, 1 finished" in parse()
    assert "0 parsed, 2 finished" in parse()
    assert not partial.exists()


def test_bad_files_are_reported_and_the_rest_go_on(parse, corpus, tmp_path):
    (corpus / "0.conllu").write_text(toy_treebank(1) + "nonsense\n")
    (corpus / "1.png").write_bytes(b"\x89PNG")
    (corpus / "2").symlink_to(corpus / "absent")
    (corpus / "more/again").symlink_to(corpus)
    message = parse(status=1)
    assert all(
        part in message
        for part in ["0.conllu, line", "1.png, line 1", "2 is neither", "2 parsed", "3 failed"]
    )
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a.conllu", "more", LEDGER}


def test_inputs_are_never_written_over_or_parsed_twice(command, corpus, toy_model):
    arguments, before = ["parse", corpus, "--model", toy_model], contents(corpus)
    assert "give --output a folder" in command(*arguments, status=1).err
    for output in (corpus, corpus.parent):
        assert "holds the input" in command(*arguments, "--output", output, "--overwrite", status=1).err
    assert "not a folder" in command(*arguments, "--output", corpus / "a.conllu", status=1).err
    assert contents(corpus) == before
    command(*arguments, "--output", corpus / "parsed")
    assert "0 parsed, 2 finished" in command(*arguments, "--output", corpus / "parsed").err
    assert "files: 2 parsed" in command(*arguments, "--output", corpus / "again").err


def test_an_output_is_never_another_input(command, corpus, toy_model):
    (corpus / "b.conllu.gz").write_bytes(b"")
    before = (corpus / "more/b.conllu.gz").read_bytes()
    assert (
        "is kept" in command("parse", corpus, "--model", toy_model, "--output", corpus / "more", status=1).err
    )
    assert (corpus / "more/b.conllu.gz").read_bytes() == before


def test_an_edit_made_while_the_run_goes_on_is_kept(parse, tmp_path, monkeypatch):
    parse()
    output, write = tmp_path / "out/more/b.conllu.gz", folders.ShardWriter.write
    monkeypatch.setattr(
        folders.ShardWriter, "write", lambda *given: output.write_text("mine") and write(*given)
    )
    assert "1 parsed, 0 finished before, 1 failed" in parse("--confidence", status=1)
    assert output.read_text() == "mine"


def test_a_link_does_not_make_an_input_an_output(parse, corpus, tmp_path):
    (tmp_path / "out/more").mkdir(parents=True)
    (linked := tmp_path / "out/more/b.conllu.gz").write_text(before := toy_treebank(1))
    (corpus / "link").symlink_to(linked.parent)
    assert "is an input too" in parse("--overwrite", status=1)
    assert linked.read_text() == before


def test_a_second_run_at_once_is_refused(parse, tmp_path):
    with lock_folder(tmp_path / "out", "parsing"):
        assert "another run is parsing" in parse(status=1)


def test_a_long_sentence_sets_the_status(parse):
    assert "not parsed" in parse("--max-words", 3, status=3)


def test_names_are_filtered_at_any_depth(command, parse, corpus, tmp_path):
    (corpus / "more/picture.png").write_bytes(b"\x89PNG")
    assert "1 parsed, 0 finished before, 0 failed" in parse("--include", "*.gz")
    assert not (tmp_path / "out/a.conllu").exists()
    assert "1 parsed, 1 finished before, 0 failed" in parse("--include", "more/b*", "--include", "*.conllu")
    assert "no files to parse that match *.txt" in parse("--include", "*.txt", status=1)
    assert "files of a folder" in command("parse", corpus / "a.conllu", "--include", "*", status=1).err


def test_several_files_are_joined_or_go_into_a_folder(command, corpus, tmp_path):
    files = [corpus / "more/b.conllu.gz", corpus / "a.conllu"]
    alone = [command("parse", each).out for each in files]
    assert command("parse", *files).out == "".join(alone)
    (tmp_path / "out").mkdir()
    assert "2 parsed" in command("parse", *files, "--output", tmp_path / "out").err
    assert (tmp_path / "out/a.conllu").read_text() == alone[1]
    assert "2 finished" in command("parse", corpus / "more", files[1], "--output", tmp_path / "out").err


def test_a_joined_file_does_not_inherit_the_columns_of_the_one_before(command):
    files = [CASES / "dialects/plus-10-reordered.conllup", CLEAN, CASES / "dialects/gold.conllu"]
    expected = [sentence.words for each in files for sentence in read_treebank(each)]
    assert [sentence.words for sentence in read(command("parse", *files).out)] == expected


def test_several_files_that_cannot_work_are_refused_and_nothing_is_lost(command, corpus):
    first, before = corpus / "a.conllu", contents(corpus)
    for more, message in [
        ([CLEAN, "--output", first], "is one of the inputs"),
        ([corpus / "more/../a.conllu"], "given more than once"),
        (["-"], "standard input cannot be one of several"),
        ([corpus / "absent"], "absent: No such file"),
        ([corpus / "more/b.conllu.gz", "--output", corpus], "holds the input"),
    ]:
        outcome = command("parse", first, *more, status=1)
        assert (message in outcome.err, outcome.out) == (True, ""), outcome.err
    assert contents(corpus) == before


def test_another_borrowed_segmenter_is_another_origin(parse, corpus):
    raw = ["--format", "text", "--include", "a.*", "--segmenter"]
    (corpus / "a.conllu").write_text("The dog sees a cat.")
    assert "1 parsed" in parse(*raw, "built-in")
    assert "1 finished" in parse(*raw, "built-in")
    assert "1 parsed" in parse(*raw, PIPELINE / "models/pipeline")
