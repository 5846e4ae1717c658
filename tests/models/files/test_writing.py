"""Writing never destroys what was there, nor shows it to others."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from semiparse_models.files.writing import atomic_write
from tests.models.support import CLEAN, COMMAND, read

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it uses Linux's special files")


def test_standard_output_by_name_is_appended_to(command, write):
    log = write("earlier\n", "log")
    with open(log, "a") as stream:
        subprocess.run([*COMMAND, "show", CLEAN, "--output", "/dev/stdout"], stdout=stream, check=True)
    command("show", CLEAN, "--output", expected := log.with_name("expected.svg"))
    assert log.read_text("utf-8") == "earlier\n" + expected.read_text("utf-8")


@pytest.mark.parametrize("name", ["parse", "show"])
@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"])
@pytest.mark.parametrize("linked", [False, True])
def test_an_open_descriptor_is_written_at_its_position(command, tmp_path, name, folder, linked):
    command(name, CLEAN, "--output", expected := tmp_path / "expected.svg")
    with open(tmp_path / "log", "wb", buffering=0) as log:
        output = Path(folder, str(log.fileno()))
        if linked:
            (tmp_path / "link").symlink_to(output)
        log.write(b"before")
        command(name, CLEAN, "--output", tmp_path / "link" if linked else output)
        log.write(b"after")
    assert (tmp_path / "log").read_bytes() == b"before" + expected.read_bytes() + b"after"


@pytest.mark.parametrize(("name", "start"), [("parse", "# "), ("show", "<!doctype html>")])
def test_a_named_pipe_stays_one(command, tmp_path, name, start):
    os.mkfifo(pipe := tmp_path / "pipe.html")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text, "utf-8")
        command(name, CLEAN, "--output", pipe)
    assert received.result().startswith(start)
    assert pipe.is_fifo()


def test_output_keeps_a_files_permissions_and_follows_a_link(command, write, tmp_path):
    target = write("old", "target")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    command("parse", CLEAN, "--output", link)
    assert link.is_symlink()
    assert (target.stat().st_mode & 0o777, len(read(target.read_text("utf-8")))) == (0o640, 2)


def test_a_partial_copy_is_private_and_a_new_file_follows_the_umask(write, tmp_path):
    with atomic_write(write("secret")) as partial:
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    with atomic_write(tmp_path / "new") as partial:
        partial.write_text("open")
    assert (tmp_path / "new").stat().st_mode == write("", "plain").stat().st_mode


@pytest.mark.skipif(hasattr(os, "geteuid") and os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_group(write):
    os.chown(path := write("old"), 1234, 5678)
    with atomic_write(path) as partial:
        partial.write_text("new")
    assert (path.stat().st_uid, path.stat().st_gid, path.read_text()) == (1234, 5678, "new")


@pytest.mark.parametrize("stem", ["x" * 251, "🙂" * 62 + "xxx"], ids=["ascii", "emoji"])
@pytest.mark.parametrize("name", ["parse", "show"])
def test_a_name_of_255_bytes_is_written(command, tmp_path, name, stem):
    command(name, CLEAN, "--output", tmp_path / f"{stem}.svg")
    assert [(path.stem, "Zoë" in path.read_text("utf-8")) for path in tmp_path.iterdir()] == [(stem, True)]


def test_an_output_that_cannot_be_written_is_named(command, tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    assert f"cannot write {loop}: Too many levels" in command("parse", CLEAN, "--output", loop, status=1).err
    assert "it is a folder" in command("parse", CLEAN, "--output", tmp_path, status=1).err
    assert "No space left" in command("parse", CLEAN, "--output", "/dev/full", status=1).err
