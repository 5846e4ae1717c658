"""The release's interrupted runs end where its unbroken runs did."""

from pathlib import Path

import pytest

from tests.released.artefacts import RUNS, metrics, parse, settings, train
from tests.released.parses import TOLERANCE, assert_same_parses, read, recorded


def losses(lines):
    return [line["loss"] for line in lines if line["event"] == "epoch"]


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("run", RUNS)
def test_an_interrupted_run_resumes_to_its_end(run):
    folder = Path("interrupted", run)
    before = metrics(folder)
    train(f"recipes/{run}.toml", folder, "--seed", settings(folder)["seed"], "--resume")

    after = metrics(folder)
    assert after[: len(before)] == before  # A run that began again would have other times.
    assert after[-1]["event"] == "finished"
    assert losses(after) == pytest.approx(losses(metrics(Path("models", run))), rel=TOLERANCE)
    parse(folder, "confidence", "parsed.conllu")
    assert_same_parses(read(Path("parsed.conllu")), recorded(run, "confidence"))


@pytest.mark.usefixtures("in_a_copy")
def test_a_run_keeps_its_defaults_for_keys_that_its_recipe_has_gained():
    folder = Path("interrupted/hashed")
    gained = ["--set", "training.epsilon=0.1", "--set", "training.convention=ptb"]
    train("recipes/hashed.toml", folder, "--seed", settings(folder)["seed"], "--resume", *gained)
    assert losses(metrics(folder)) == pytest.approx(losses(metrics(Path("models/hashed"))), rel=TOLERANCE)
    assert metrics(folder)[-1]["convention"] == "conll18"
