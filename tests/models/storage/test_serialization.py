"""Saving and loading model folders, and older format versions."""

import json
import shutil

import pytest
import torch

from semiparse_models import InputError, Parser
from semiparse_models.storage.folder import DEFAULT_MODEL
from semiparse_models.storage.serialization import load_model, save_config, save_weights
from tests.models.support import random_model
from tests.released.artefacts import STORED

VERSION_1 = STORED / "models/hashed"


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def edit_bytes(path, change):
    path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "no such folder": shutil.rmtree,
    "it has no config.json": lambda folder: (folder / "config.json").unlink(),
    "it has no model.safetensors": lambda folder: (folder / "model.safetensors").unlink(),
    "config.json is damaged": lambda folder: edit_bytes(folder / "config.json", lambda data: data[:-9]),
    "no format_version": lambda folder: (folder / "config.json").write_text("[]"),
    "version 5, newer": lambda folder: edit_config(folder, lambda config: config.update(format_version=5)),
    "vocabulary: missing key": lambda folder: edit_config(folder, lambda config: config.pop("vocabulary")),
    "does not fit": lambda folder: edit_config(folder, lambda config: config["vocabulary"]["labels"].pop()),
    "safetensors is damaged": lambda folder: edit_bytes(folder / "model.safetensors", lambda data: data[:-9]),
    "checksum": lambda folder: edit_bytes(folder / "model.safetensors", lambda data: data[:-4] + b"flip"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_or_newer_folder_is_refused(toy_model, tmp_path, message):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    DAMAGE[message](folder)
    with pytest.raises(InputError, match=message):
        Parser.load(folder)


def test_a_round_trip_keeps_the_model_and_the_callers_random_state(tmp_path):
    model, _ = random_model("save_as=float32", "tags=true")
    save_config(model, tmp_path)
    save_weights(model, model.recipe, tmp_path / "model.safetensors", {})
    state = torch.get_rng_state()
    loaded = load_model(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.recipe, loaded.vocabulary.labels) == (model.recipe, model.vocabulary.labels)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_embedded_model_is_small_and_parses():
    assert sum(path.stat().st_size for path in DEFAULT_MODEL.iterdir()) <= 16_000_000
    (parsed,) = Parser.load().parse(["The cat sat on the mat."])
    assert [token["head"] for token in parsed] == [2, 3, 0, 6, 6, 3, 3]
    assert [token["deprel"] for token in parsed] == ["det", "nsubj", "root", "case", "det", "obl", "punct"]


def test_a_folder_of_version_2_parses_as_it_did(toy_model, tmp_path):
    def as_version_2(config):
        config["format_version"] = 2
        del config["recipe"]["plain_spelling"], config["spelling"]["plain"]
        del (
            config["vocabulary"]["values"],
            config["vocabulary"]["lemma_edits"],
            config["vocabulary"]["curly_lemmas"],
        )

    edit_config(shutil.copytree(toy_model, tmp_path / "old"), as_version_2)
    old, new = (
        Parser.load(each).parse([["a", "“", "dog", "”", "sees"]], confidence=True)
        for each in (tmp_path / "old", toy_model)
    )
    assert old == new


def test_only_new_models_lower_by_a_pointer(toy_model):
    assert load_model(toy_model).pointer is not None
    assert load_model(VERSION_1).pointer is None


def test_only_new_models_undo_backslashes(toy_model):
    for folder, undone in [(toy_model, True), (VERSION_1, False)]:
        embedder = load_model(folder).encoder.embedder
        for escaped, plain in [("1\\/2", "1/2"), ("\\*\\*", "**")]:
            assert torch.equal(embedder([[escaped]]), embedder([[plain]])) == undone
