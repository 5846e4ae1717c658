"""Training locks its output folder, and deletes only files that it wrote."""

import os
import shutil

import pytest
import torch
from safetensors.torch import save

from semiparse_models.training.trainer import Trainer
from tests.models.processes import started, wait_until
from tests.models.support import contents, metrics, train_arguments
from tests.released.artefacts import STORED

FOREIGN = {
    "config.json": b'{"format_version": 1, "port": 80}',
    "metrics.jsonl": b'{"event": "started", "step": 0}\n',
    "model.safetensors": save({"weight": torch.zeros(1)}),
    "checkpoint.safetensors": save({"weight": torch.zeros(1)}, {"format": "pt"}),
    "encoder/config.json": b"{}",
    "encoder": b"a file",
}


def test_a_model_is_replaced_only_when_asked(command, toy_model, few, tmp_path):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    (folder / ".partial-my-config.json").write_text("mine")
    before, arguments = contents(folder), train_arguments(few, folder, "epochs=1")
    assert "give --overwrite" in command(*arguments, status=1).err
    assert "other settings for epochs" in command(*arguments, "--resume", status=1).err
    assert "already finished" in command(*arguments, "--resume", "--epochs", 15).err
    assert contents(folder) == before
    for name, size in [("model.safetensors", 9), ("config.json", 99), ("metrics.jsonl", 0)]:
        os.truncate(folder / name, size)
    command(*arguments, "--overwrite")
    assert len(metrics(folder)) == 3
    assert (folder / ".partial-my-config.json").read_text() == "mine"


@pytest.mark.parametrize("beside_a_model", [False, True])
@pytest.mark.parametrize("name", FOREIGN)
def test_someone_elses_file_is_never_deleted(command, toy_model, treebank, tmp_path, name, beside_a_model):
    if beside_a_model:
        shutil.copytree(toy_model, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(FOREIGN[name])
    before = contents(tmp_path)
    # Resuming deletes no encoder.
    for flag in ["--overwrite"] if beside_a_model and "encoder" in name else ["--overwrite", "--resume"]:
        message = command(*train_arguments(treebank, tmp_path), flag, status=1).err
        assert "that training did not write" in message
        assert name.split("/")[0] in message
    assert contents(tmp_path) == before


def test_a_released_models_encoder_is_deleted_unless_it_holds_a_users_file(command, few, tmp_path):
    folder = shutil.copytree(STORED / "interrupted/transformer", tmp_path / "model")
    arguments = [*train_arguments(few, folder, "epochs=1"), "--overwrite"]
    (folder / "encoder/tokenize.py").write_text("mine")
    assert "encoder/tokenize.py" in command(*arguments, status=1).err
    (folder / "encoder/tokenize.py").unlink()
    command(*arguments)
    assert not (folder / "encoder").exists()


def test_a_second_run_is_refused_and_a_killed_one_leaves_no_lock(command, few, tmp_path):
    endless = train_arguments(few, tmp_path, "epochs=1000000")
    with started(*endless) as first:
        wait_until((tmp_path / "checkpoint.safetensors").exists, first)
        for flags in ([], ["--resume"], ["--overwrite"]):
            assert "another run is training" in command(*endless, *flags, status=1).err
        assert first.is_alive()
    command(*endless, "--epochs", 1, "--overwrite")
    assert {path.name for path in tmp_path.iterdir()} == {
        "README.md",
        "config.json",
        "metrics.jsonl",
        "model.safetensors",
    }


def test_a_refused_run_leaves_no_folder(command, treebank, tmp_path):
    command(*train_arguments(tmp_path / "absent", tmp_path / "runs/first"), status=1)
    assert list(tmp_path.iterdir()) == []
    assert "not a folder" in command(*train_arguments(treebank, treebank), status=1).err


@pytest.mark.parametrize("private", ["*", "model.safetensors"])
def test_replaced_files_keep_their_modes_and_are_never_more_open(
    command, toy_model, few, tmp_path, monkeypatch, private
):
    def modes():
        return {path.name: path.stat().st_mode & 0o777 for path in folder.glob("[!.]*")}

    folder, seen, record = shutil.copytree(toy_model, tmp_path / "model"), [], Trainer.record
    for path in folder.iterdir():
        path.chmod(0o600 if path.match(private) else 0o644)
    before, umask = modes(), os.umask(0o022)
    monkeypatch.setattr(
        Trainer, "record", lambda *given, **more: seen.append(modes()) or record(*given, **more)
    )
    command(*train_arguments(few, folder, "epochs=1"), "--overwrite")
    assert os.umask(umask) == 0o022
    assert modes() == before
    assert seen[-1]["model.safetensors"] == seen[-1]["checkpoint.safetensors"] == 0o600
