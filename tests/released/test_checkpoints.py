"""The release's interrupted runs end where its unbroken runs did."""

from pathlib import Path

import pytest

from tests.released.artefacts import PIPELINE, RUNS, metrics, parse, parse_text, settings, train
from tests.released.parses import TOLERANCE, assert_same_parses, read, recorded, recorded_text


def losses(lines, event="epoch"):
    return [line["loss"] for line in lines if line["event"] == event]


def resume(run, folder):
    before = metrics(folder)
    train(f"recipes/{run}.toml", folder, "--seed", settings(folder)["seed"], "--resume")
    after = metrics(folder)
    assert after[: len(before)] == before  # A run that began again would have other times.
    assert after[-1]["event"] == "finished"


def assert_same_losses(run, folder, event="epoch"):
    unbroken = losses(metrics(Path("models", run)), event)
    assert losses(metrics(folder), event) == pytest.approx(unbroken, rel=TOLERANCE)


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("run", RUNS)
def test_an_interrupted_run_resumes_to_its_end(run):
    folder = Path("interrupted", run)
    resume(run, folder)
    assert_same_losses(run, folder)
    parse(folder, "confidence", "parsed.conllu")
    assert_same_parses(read(Path("parsed.conllu")), recorded(run, "confidence"))


@pytest.mark.usefixtures("in_a_copy")
def test_a_run_keeps_its_defaults_for_keys_that_its_recipe_has_gained():
    folder = Path("interrupted/hashed")
    gained = ["--set", "training.epsilon=0.1", "--set", "training.convention=ptb"]
    train("recipes/hashed.toml", folder, "--seed", settings(folder)["seed"], "--resume", *gained)
    assert_same_losses("hashed", folder)
    assert metrics(folder)[-1]["convention"] == "conll18"


@pytest.mark.usefixtures("in_a_copy_of_the_pipeline")
def test_a_pipeline_interrupted_in_its_parser_resumes_to_its_end():
    folder = Path("interrupted/parser")
    resume("pipeline", folder)
    assert_same_losses("pipeline", folder)
    parse(folder, "tag", "parsed.conllu", PIPELINE)
    assert_same_parses(read(Path("parsed.conllu")), recorded("pipeline", "tag", PIPELINE))
    parse_text(folder, "texts/odd.txt", "parsed.conllu")
    assert_same_parses(read(Path("parsed.conllu")), recorded_text("odd.txt"), from_text=True)


@pytest.mark.usefixtures("in_a_copy_of_the_pipeline")
def test_a_pipeline_interrupted_in_its_segmenter_resumes_to_its_end():
    """Its parser has yet to draw its first weights, and a later release may draw others."""

    def tokens(sentences):
        return [[(word["id"], word["form"]) for word in sentence] for sentence in sentences]

    folder = Path("interrupted/segmenter")
    resume("pipeline", folder)
    assert_same_losses("pipeline", folder, "segmenter")
    assert len(losses(metrics(folder))) == settings(folder)["epochs"]
    parse_text(folder, "texts/odd.txt", "parsed.conllu")
    assert tokens(read(Path("parsed.conllu"))) == tokens(recorded_text("odd.txt"))
