"""What the commands share: starting and stopping, devices, streams, and options given twice."""

import os
import re
import signal
import subprocess
import sys
from functools import partial
from importlib import metadata

import pytest

from semiparse_models import InputError, Parser
from tests.models.processes import started, wait_until
from tests.models.support import CASES, CLEAN, COMMAND, metrics, read, toy_treebank, train_arguments


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["--version"],
        ["train", "--help"],
        ["evaluate", CLEAN, CLEAN],
        ["show", CLEAN],
        ["select", CASES / "dialects/stale-probabilities.conllu"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_that_needs_no_tensor_imports_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "semiparse_models", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert imported & {"typer", "torch"} == {"typer"}


def test_the_version_is_the_packages(command):
    assert command("--version").out == f"semiparse {metadata.version('semiparse')}\n"


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta", "xla", ""])
def test_an_absent_device_is_named(command, treebank, tmp_path, device):
    message = f"the device '{device}' is not available: PyTorch finds cpu"
    assert message in command("parse", CLEAN, "--device", device, status=1).err
    assert message in command(*train_arguments(treebank, tmp_path), "--device", device, status=1).err
    with pytest.raises(InputError, match=message):
        Parser.load(device=device)


def test_the_cpu_can_be_chosen(command, few, tmp_path):
    command(*train_arguments(few, tmp_path, "epochs=1"), "--device", "cpu")
    assert len(read(command("parse", CLEAN, "--model", tmp_path, "--device", "cpu").out)) == 2


def test_repeated_treebanks_are_joined(command, write, tmp_path):
    first, second = toy_treebank(5), toy_treebank(7, seed=1)
    more = ["--train", write(second, "b"), "--dev", tmp_path / "b"]
    command(*train_arguments(write(first.rstrip(), "a"), tmp_path / "apart", "epochs=1"), *more)
    command(*train_arguments(write(first + second), tmp_path / "joined", "epochs=1"))
    assert metrics(tmp_path / "apart")[0]["sentences"] == 12
    apart, joined = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("apart", "joined"))
    assert apart == joined  # Their headers hold the dev scores too.


def test_repeated_texts_are_all_parsed(command):
    parsed = read(command("parse", "--text", "Rain fell", "--text", "Dogs bark").out)
    assert [sentence.words for sentence in parsed] == [["Rain", "fell"], ["Dogs", "bark"]]


@pytest.mark.parametrize(
    "arguments",
    [
        ["parse", CLEAN, "--output", "a", "--output=b"],
        ["parse", CLEAN, "--format", "text", "--format", "text"],
        ["evaluate", CLEAN, CLEAN, "--against", "a", "--against", "b"],
        ["select", "--count", 1, "--count", 2],
        ["show", CLEAN, "--output", "a.svg", "--output", "b.svg"],
        ["train", "--train", CLEAN, "--output", "a", "--from", "a", "--from", "b"],
    ],
)
def test_an_option_with_one_value_is_refused_twice(command, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    assert "takes one value, and is given 2 times" in command(*arguments, status=2).err
    assert list(tmp_path.iterdir()) == []


def test_a_flag_may_be_repeated(command):
    assert command("parse", CLEAN, "--mbr", "--mbr") == command("parse", CLEAN, "--mbr")


@pytest.mark.parametrize(
    ("stream", "arguments"),
    [
        *(("input", [name]) for name in ("parse", "show", "select")),
        ("output", ["parse", CLEAN]),
        ("output", ["show", CLEAN]),
        ("output", ["evaluate", CLEAN, CLEAN, "--json"]),
    ],
)
def test_a_closed_stream_is_named(command, monkeypatch, stream, arguments):
    monkeypatch.setattr(sys, "stdin" if stream == "input" else "stdout", None)
    assert re.fullmatch(f"error: standard {stream} is closed.*\n", command(*arguments, status=1).err)


@pytest.mark.parametrize(
    ("stream", "closing"), [("input", "<&-"), ("output", f"'{CLEAN}' >&-")], ids=["in", "out"]
)
def test_a_stream_that_the_shell_closed_is_named(stream, closing):
    done = subprocess.run(
        ["sh", "-c", f'exec "$@" {closing}', "sh", *COMMAND, "show"], stderr=subprocess.PIPE, text=True
    )
    assert done.returncode == 1
    assert re.fullmatch(f"error: standard {stream} is closed.*\n", done.stderr)


def test_a_files_name_cannot_command_the_terminal(command, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, text in [("bad", "nonsense"), ("good", "")]:
        (folder / f"{name}\x1b]0;a\x07\r\n\u202e").write_text(text)
    logs = [
        command("parse", folder, "--output", tmp_path / "out", status=1).err,
        command("show", folder / "absent\x1b]0;a\x07\r\n\u202e", status=1).err,
    ]
    assert [log.count("\\x1b]0;a\\x07\\r\\n\\u202e") for log in logs] == [2, 1]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_parse_that_is_told_to_stop_leaves_no_file(tmp_path, stop):
    os.mkfifo(pipe := tmp_path / "input")
    (folder := tmp_path / "out").mkdir()
    with (
        started("parse", pipe, "--output", folder / "parsed", log=tmp_path / "log") as process,
        open(pipe, "w"),
    ):
        wait_until(lambda: list(folder.iterdir()), process)
        os.kill(process.pid, stop)
        process.join()
    assert (process.exitcode, (tmp_path / "log").read_text(), list(folder.iterdir())) == (128 + stop, "", [])


def test_a_program_imports_no_other_toolkit_and_can_fork_after_threads_have_run():
    program = """
import multiprocessing, sys, torch
from semiparse_models import Parser
torch.set_num_threads(2)
parser = Parser.load()
def count(text):
    return len(parser.parse_text(text))
texts = ["The cat sat on the mat. " * 100] * 2
count(texts[0])
assert not {"transformers", "spacy"} & sys.modules.keys()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(count, texts).get(60), torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[100, 100] 2\n"


@pytest.fixture
def pipeline():
    """`parse` between two pipes, once it has answered a first sentence with its input still open."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A job in the background ignores SIGINT, and so would its children.
    hears = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    arguments = [*COMMAND, "parse", "--format", "tokens"]
    with subprocess.Popen(arguments, text=True, preexec_fn=hears, **pipes) as process:
        try:
            process.stdin.write("Rain fell .\n")
            process.stdin.flush()
            assert process.stdout.readline() == "# sent_id = 1\n"
            yield process
        finally:
            process.kill()


def test_a_closed_pipe_is_quiet(pipeline):
    pipeline.stdout.close()
    pipeline.stdin.write("More rain fell .\n")
    pipeline.stdin.flush()
    assert pipeline.stderr.read() == ""
    assert pipeline.wait() == 1


def test_ctrl_c_is_quiet(pipeline):
    pipeline.send_signal(signal.SIGINT)
    assert pipeline.stderr.read().strip() == ""
    assert pipeline.wait() == 130


def test_missing_files_and_folders_are_named(command, tmp_path):
    assert "absent.conllu: No such file" in command("parse", tmp_path / "absent.conllu", status=1).err
    assert "there is no folder" in command("parse", CLEAN, "--output", tmp_path / "a/b", status=1).err
    assert "not both" in command("parse", CLEAN, "--text", "Hi", status=1).err
