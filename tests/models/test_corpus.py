"""Parts and folders, in one process."""

import gzip
import re

import pytest

from semiparse_models.corpus import folders, parts
from semiparse_models.corpus.ledger import LEDGER
from semiparse_models.storage.lock import locked
from tests.models.conftest import run_command
from tests.models.support import CASES, contents, sample_inputs, toy_treebank


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "in/more").mkdir(parents=True)
    (tmp_path / "in/a.conllu").write_text(toy_treebank(3))
    (tmp_path / "in/more/b.conllu.gz").write_bytes(gzip.compress(toy_treebank(4, seed=1).encode()))
    (tmp_path / "in/.DS_Store").write_bytes(b"\0")
    return tmp_path / "in"


@pytest.fixture
def parse(command, corpus, toy_model, tmp_path):
    def run(*options, status=0):
        return command(
            "parse", corpus, "--model", toy_model, "--output", tmp_path / "out", *options, status=status
        ).err

    return run


@pytest.mark.parametrize("format", sample_inputs())
@pytest.mark.parametrize("options", [[], ["--kbest", 2]])
def test_cuts_change_no_number_line_or_column(command, write, toy_model, monkeypatch, format, options):
    arguments = [
        "parse",
        write(sample_inputs()[format]),
        "--format",
        format,
        "--model",
        toy_model,
        "--max-words",
        12,
    ]
    whole = command(*arguments, *options, status=3)
    for name in ("_CONLL_CHARACTERS", "_TEXT_CHARACTERS"):
        monkeypatch.setattr(parts, name, 1)
    cut = command(*arguments, *options, status=3)
    assert cut.err == whole.err
    assert without_scores(cut.out) == without_scores(whole.out)


def without_scores(text):
    return re.sub(r"-?\d+\.\d+", "", text)


@pytest.mark.parametrize(
    "path", [*CASES.glob("refuse/*"), *CASES.glob("dialects/*")], ids=lambda path: path.name
)
def test_cuts_change_no_dialect_and_no_refusal(capfd, write, toy_model, monkeypatch, path):
    twice, outcomes = write(toy_treebank(1).encode() + (path.read_bytes() + b"\n") * 2), []
    for size in (10**6, 1):
        monkeypatch.setattr(parts, "_CONLL_CHARACTERS", size)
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
    assert "2 parsed" in parse("--confidence", "--model", "built-in")
    assert "2 parsed" in parse()
    assert "2 parsed" in parse("--overwrite")


def test_what_a_person_wrote_is_kept(parse, tmp_path):
    (output := tmp_path / "out/a.conllu").parent.mkdir()
    output.write_text("mine")
    assert "a.conllu is not as parse left it" in parse(status=1)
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
    output, write_parts = tmp_path / "out/more/b.conllu.gz", folders.write_parts
    monkeypatch.setattr(
        folders, "write_parts", lambda *given: output.write_text("mine") and write_parts(*given)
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
    with locked(tmp_path / "out", "parsing"):
        assert "another run is parsing" in parse(status=1)


def test_a_long_sentence_sets_the_status(parse):
    assert "not parsed" in parse("--max-words", 3, status=3)
