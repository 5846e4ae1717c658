"""Dask. Every cluster here is started by a test, on the loopback address."""

import gzip
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest
from distributed import Client

from semiparse_models import InputError, limits
from semiparse_models.corpus import cluster, launcher, parts, worker
from semiparse_models.corpus.job import Part
from tests.models.support import COMMAND, contents, sample_inputs, toy_treebank, train_arguments
from tests.released.artefacts import PIPELINE

DASK = [sys.executable, "-m", "dask"]


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None, "the process ended first"
        time.sleep(0.02)
    return found


def outputs(folder):
    return {path.relative_to(folder): data for path, data in contents(folder).items()}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A client of `dask scheduler`, which has two `dask worker`s of two threads."""
    folder = tmp_path_factory.mktemp("dask")
    shared = [
        "--scheduler-file",
        "scheduler.json",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    start = partial(subprocess.Popen, cwd=folder, stderr=subprocess.DEVNULL, start_new_session=True)
    with (
        start([*DASK, "scheduler", *shared, "--port", "0"]) as scheduler,
        start([*DASK, "worker", *shared, "--nworkers", "2", "--nthreads", "2"]) as workers,
    ):
        try:
            with Client(scheduler_file=folder / "scheduler.json", set_as_default=False) as client:
                client.wait_for_workers(2)
                yield client
        finally:
            for process in (workers, scheduler):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "_CONLL_CHARACTERS", 600)
    monkeypatch.setattr(parts, "_TEXT_CHARACTERS", 100)


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("format", sample_inputs())
def test_one_file_is_split_and_gives_a_single_processs_bytes_and_warnings(command, write, running, format):
    arguments = [
        "parse",
        write(sample_inputs()[format]),
        "--format",
        format,
        "--confidence",
        "--kbest",
        2,
        "--max-words",
        12,
    ]
    shared = command(*arguments, "--scheduler", running.scheduler.address, status=3)
    assert shared == command(*arguments, status=3)


@pytest.mark.usefixtures("small_parts")
def test_a_folder_with_bad_files_comes_out_as_from_a_single_process(command, running, toy_model, tmp_path):
    (corpus := tmp_path / "in").mkdir()
    good = toy_treebank(60).encode()
    files = {
        "a.gz": gzip.compress(good),
        "b": good + b"bad\n\n" + good,
        "c": b"",
        "d": good + b"\xff",
        "e": good,
    }
    for name, data in files.items():
        (corpus / name).write_bytes(data)
    arguments = ["parse", corpus, "--model", os.path.relpath(toy_model), "--output"]
    alone = command(*arguments, tmp_path / "alone", status=1)
    shared = command(*arguments, tmp_path / "shared", "--scheduler", running.scheduler.address, status=1)
    assert "3 parsed, 0 finished before, 2 failed" in shared.err
    assert shared.err.replace("/shared/", "/alone/") == alone.err
    assert outputs(tmp_path / "shared") == outputs(tmp_path / "alone")


@pytest.mark.usefixtures("small_parts")
def test_a_model_loads_once_in_each_worker_and_again_when_it_changes(command, running, treebank, tmp_path):
    def loads():
        counts = running.run(lambda: worker._load.cache_info().misses)
        return [counts[address] for address in sorted(counts)]

    arguments = ["parse", treebank, "--model", tmp_path]
    for seed in (1, 2):
        command(*train_arguments(treebank, tmp_path, "epochs=1"), "--seed", seed, "--overwrite")
        before = loads()
        assert command(*arguments, "--scheduler", running.scheduler.address) == command(*arguments)
        assert loads() == [count + 1 for count in before]


def test_faults_of_the_model_end_the_run(command, running, toy_model, treebank, monkeypatch):
    arguments = ["parse", treebank, "--model", toy_model, "--scheduler", running.scheduler.address]
    assert "predicts no tags" in command(*arguments, "--tag", status=1).err
    assert "on a worker: the device" in command(*arguments, "--device", "gpu", status=1).err
    monkeypatch.setattr(launcher.layout, "fingerprint", lambda *_: "another")
    assert "not the model that the run began with" in command(*arguments, status=1).err


def test_an_endless_paragraph_is_refused(command, write, running, monkeypatch):
    monkeypatch.setattr(limits, "SENT_CHARACTERS", 100)
    arguments = [
        "parse",
        write("It goes on.\n" * 50),
        "--format",
        "text",
        "--scheduler",
        running.scheduler.address,
    ]
    assert "line 10: the paragraph or sentence is over the limit of 100" in command(*arguments, status=1).err


def test_a_killed_worker_loses_nothing_and_all_listen_on_the_loopback_address(command, toy_model, tmp_path):
    (corpus := tmp_path / "in").mkdir()
    for number in range(12):
        (corpus / f"{number:02}.conllu").write_text(toy_treebank(400, seed=number))
    arguments = ["parse", corpus, "--model", toy_model, "--confidence", "--output"]
    with psutil.Popen(
        [*COMMAND, *arguments, tmp_path / "shared", "--workers", "2"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_for((tmp_path / "shared/00.conllu").exists, process)
            process.suspend()  # The scheduler is in this process, so the run cannot end before the kill.
            listening = {
                each: hosts
                for each in [process, *process.children(recursive=True)]
                if (
                    hosts := {
                        port.laddr.ip for port in each.net_connections() if port.status == psutil.CONN_LISTEN
                    }
                )
            }
            assert list(listening.values()) == [{"127.0.0.1"}] * 3
            assert not any("MALLOC_TRIM_THRESHOLD_" in each.environ() for each in listening)
            assert not (tmp_path / "shared/11.conllu").exists()
            for each in list(listening)[1:]:
                each.kill()
            process.resume()
            log = process.communicate()[1]
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert (process.returncode, "Traceback" in log, "file 12 of 12" in log) == (0, False, True), log
    command(*arguments, tmp_path / "alone")
    assert outputs(tmp_path / "shared") == outputs(tmp_path / "alone")


def test_a_part_that_kills_each_worker_takes_no_other_with_it_and_closed_workers_are_replaced():
    class Deadly:
        def outputs(self, part, text):
            time.sleep(0.3)
            return os._exit(1) if text == "poison" else [text]

    texts = ["first", "poison", "queued behind it", "last"]
    with cluster.on_a_cluster(Deadly(), workers=1, scheduler=None, host=None) as converter:
        files = converter.convert([Part([text], text)] for text in texts)
        assert list(next(files)) == [["first"]]
        with pytest.raises(InputError, match="one worker after another died parsing poison from line 1"):
            list(next(files))
        assert [list(each) for each in files] == [[[text]] for text in texts[2:]]
        (own,) = converter._revive.args
        (nanny,) = own.workers.values()
        own.sync(nanny.close)
        assert list(next(converter.convert([[Part(["later"], "later")]]))) == [["later"]]


def test_losing_the_scheduler_ends_the_run_quietly(treebank, tmp_path):
    options = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(
        [*DASK, "scheduler", *options], stderr=subprocess.PIPE, text=True, cwd=tmp_path
    ) as scheduler:
        try:
            address = next(line for line in scheduler.stderr if "Scheduler at" in line).split()[-1]
            process = subprocess.Popen(
                [*COMMAND, "parse", treebank, "--scheduler", address], stderr=subprocess.PIPE, text=True
            )
            assert process.stderr.readline() == "waiting for a worker to join\n"
        finally:
            scheduler.kill()
    assert process.communicate()[1].startswith(f"error: the scheduler at {address} has gone")
    assert process.returncode == 1


def test_a_scheduler_that_is_not_there_is_named(command, treebank, monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert (
            f"cannot reach the scheduler at {address}"
            in command("parse", treebank, "--scheduler", address, status=1).err
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", 2, "--scheduler", "127.0.0.1:1"], "not both"),
        (["--host", "127.0.0.1"], "--host is for"),
        (["--workers", 2], "need Dask"),
    ],
)
def test_options_that_cannot_work_are_refused(command, treebank, monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert message in command("parse", treebank, *options, status=1).err


def test_a_worker_borrows_the_same_segmenter(command, running, toy_model):
    lender = os.path.relpath(PIPELINE / "models/pipeline")
    arguments = ["parse", "--text", "The dog can't see.", "--model", toy_model, "--segmenter"]
    shared = command(*arguments, lender, "--scheduler", running.scheduler.address)
    assert shared == command(*arguments, lender) != command(*arguments, "built-in")


def test_ctrl_c_while_workers_start_is_quiet(treebank, tmp_path):
    arguments = [*COMMAND, "parse", treebank, "--workers", "2", "--output", tmp_path / "parsed"]
    with psutil.Popen(
        arguments, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=hear_ctrl_c
    ) as process:
        wait_for(lambda: len(process.children()) > 1, process)
        time.sleep(0.1)  # Python has started in a worker, and is importing Dask.
        os.killpg(process.pid, signal.SIGINT)
        log = process.communicate()[1]
    assert (process.returncode, log, list(tmp_path.iterdir())) == (130, "", [])


def hear_ctrl_c():
    """A shell starts a background job with the signal ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
