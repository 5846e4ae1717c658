"""Dask. Every cluster here is started by a test, on the loopback address."""

import gzip
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import dask.config
import psutil
import pytest
from distributed import LocalCluster

from semiparse_models import InputError, limits
from semiparse_models.corpus import cluster, launcher, shards, worker
from semiparse_models.corpus.job import Shard
from tests.models.support import CLEAN, COMMAND, contents, sample_inputs, toy_treebank, train_arguments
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
def running():
    """A cluster to join over TCP. Its two workers are in this process, which has PyTorch loaded already."""
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(
        n_workers=2, threads_per_worker=2, processes=False, scheduler_kwargs={"dashboard": False}, **addresses
    ) as local:
        yield local


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "_CONLL_CHARACTERS", 600)
    monkeypatch.setattr(shards, "_TEXT_CHARACTERS", 100)


@pytest.mark.usefixtures("small_shards")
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
    shared = command(*arguments, "--scheduler", running.scheduler_address, status=3)
    assert shared == command(*arguments, status=3)


@pytest.mark.usefixtures("small_shards")
def test_a_folder_with_bad_files_comes_out_as_from_a_single_process(command, running, toy_model, tmp_path):
    (corpus := tmp_path / "in").mkdir()
    good = toy_treebank(20).encode()
    files = {
        "a.gz": gzip.compress(good),
        "b": good + b"bad\n\n" + good,
        "c": b"",
        "d": good + b"\xff",
        "e": good,
    }
    for name, data in files.items():
        (corpus / name).write_bytes(data)
    arguments = ["parse", corpus, "--model", toy_model, "--output"]
    alone = command(*arguments, tmp_path / "alone", status=1)
    shared = command(*arguments, tmp_path / "shared", "--scheduler", running.scheduler_address, status=1)
    assert "3 parsed, 0 finished before, 2 failed" in shared.err
    assert shared.err.replace("/shared/", "/alone/") == alone.err
    assert outputs(tmp_path / "shared") == outputs(tmp_path / "alone")


@pytest.mark.usefixtures("small_shards")
def test_a_process_loads_a_model_once_and_again_when_it_changes(command, running, few, tmp_path):
    arguments = ["parse", few, "--model", tmp_path]
    for seed in (1, 2):
        command(*train_arguments(CLEAN, tmp_path, "epochs=1"), "--seed", seed, "--overwrite")
        before = worker._load.cache_info()
        assert command(*arguments, "--scheduler", running.scheduler_address) == command(*arguments)
        after = worker._load.cache_info()
        assert (after.misses, after.hits > before.hits) == (before.misses + 1, True)


def test_faults_of_the_model_end_the_run(command, running, toy_model, treebank, monkeypatch):
    arguments = ["parse", treebank, "--model", toy_model, "--scheduler", running.scheduler_address]
    assert "predicts no tags" in command(*arguments, "--tag", status=1).err
    assert "on a worker: the device" in command(*arguments, "--device", "gpu", status=1).err
    monkeypatch.setattr(launcher, "fingerprint", lambda *_: "another")
    assert "not the model that the run began with" in command(*arguments, status=1).err


def test_an_endless_paragraph_is_refused(command, write, running, monkeypatch):
    monkeypatch.setattr(limits, "SHARD_CHARACTERS", 100)
    arguments = [
        "parse",
        write("It goes on.\n" * 50),
        "--format",
        "text",
        "--scheduler",
        running.scheduler_address,
    ]
    assert "line 10: the paragraph or sentence is over the limit of 100" in command(*arguments, status=1).err


def test_a_killed_worker_loses_nothing_and_all_listen_on_the_loopback_address(command, toy_model, tmp_path):
    (corpus := tmp_path / "in").mkdir()
    for number in range(12):
        (corpus / f"{number:02}.conllu").write_text(toy_treebank(40, seed=number))
    arguments = ["parse", corpus, "--model", toy_model, "--confidence", "--output"]
    with psutil.Popen(
        [*COMMAND, *arguments, tmp_path / "shared", "--workers", "1"], stderr=subprocess.PIPE, text=True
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
            assert list(listening.values()) == [{"127.0.0.1"}] * 2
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


def test_a_shard_that_kills_each_worker_takes_no_other_with_it_and_closed_workers_are_replaced():
    class Deadly:
        def outputs(self, shard, text):
            time.sleep(0.3)
            return os._exit(1) if text == "poison" else [text]

    texts = ["first", "poison", "queued behind it", "last"]
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        cluster.cluster_executor(Deadly(), workers=1, scheduler=None, host=None) as executor,
    ):
        files = executor.run([Shard([text], text)] for text in texts)
        assert list(next(files)) == [["first"]]
        with pytest.raises(InputError, match="workers died repeatedly while parsing poison from line 1"):
            list(next(files))
        assert [list(each) for each in files] == [[[text]] for text in texts[2:]]
        (own,) = executor._restart_workers.args
        (nanny,) = own.workers.values()
        own.sync(nanny.close)
        assert list(next(executor.run([[Shard(["later"], "later")]]))) == [["later"]]


def test_a_client_loads_no_pytorch_and_ends_quietly_without_its_scheduler(treebank, tmp_path):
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
            assert not any("libtorch" in each.path for each in psutil.Process(process.pid).memory_maps())
        finally:
            scheduler.kill()
    assert process.communicate()[1].startswith(f"error: the scheduler at {address} has gone")
    assert process.returncode == 1


def test_a_scheduler_that_is_not_there_is_named(command, treebank, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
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


def test_a_worker_is_sent_absolute_paths_and_borrows_the_same_segmenter(
    command, running, toy_model, monkeypatch
):
    folders, load = (toy_model, PIPELINE / "models/pipeline"), Mock(wraps=worker._load)
    monkeypatch.setattr(worker, "_load", load)
    model, segmenter = map(os.path.relpath, folders)
    arguments = ["parse", "--text", "The dog can't see.", "--model", model, "--segmenter"]
    shared = command(*arguments, segmenter, "--scheduler", running.scheduler_address)
    assert shared == command(*arguments, segmenter) != command(*arguments, "built-in")
    assert all(Path(name).is_absolute() for name in load.call_args.args[:2])


def test_ctrl_c_while_workers_start_is_quiet(treebank, tmp_path):
    arguments = [*COMMAND, "parse", treebank, "--workers", "1", "--output", tmp_path / "parsed"]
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
