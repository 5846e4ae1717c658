"""`train --from`."""

import json
import re
import shutil
from itertools import product
from unittest.mock import Mock

import pytest
import torch

from semiparse_models import Parser
from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.parsing.annotation import annotate
from semiparse_models.parsing.options import Options
from semiparse_models.recipes import loading
from semiparse_models.recipes.loading import fine_tuning_recipe
from semiparse_models.storage.folder import DEFAULT_MODEL, read_config
from semiparse_models.storage.serialization import load_config, load_model, load_segmenter
from semiparse_models.training.examples import make_examples
from semiparse_models.training.fine_tuning import SourceModel
from semiparse_models.training.trainer import Trainer
from semiparse_models.training.vocabulary import make_vocabulary
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.tokens import Token, raw_text, sentence_from_tokens, tokens_of
from tests.models import toy_language
from tests.models.processes import in_two_processes
from tests.models.support import (
    TREEBANKS,
    conll,
    contents,
    metrics,
    needs_treebanks,
    read,
    run_command,
    toy_treebank,
    train_arguments,
    without_places,
)
from tests.released.artefacts import STORED

CONTRACTED = """# text = We won't zorb.
1	We	we	PRON	PRP	Case=Nom|Clusivity=In	4	actor	_	_
2-3	won't	_	_	_	_	_	_	_	_
2	wo	will	AUX	MD	_	4	aux	_	_
3	n't	not	PART	RB	_	4	advmod	_	_
4	zorb	zorbify	VERB	ZZ	_	0	top	_	SpaceAfter=No
5	.	.	PUNCT	.	_	4	punct	_	_

"""

# Few updates, as each takes long in the built-in model.
BRIEFLY = [
    f"--set={each}"
    for each in (
        "epochs=1",
        "training.anchor=0",
        "training.update_words=6",
        "segmenter.update_words=20",
        "segmenter.learning_rate=0.01",
    )
]


def fine_tune(source, treebank, output, *more):
    return [str(each) for each in ["train", "--from", source, "--train", treebank, "--output", output, *more]]


@pytest.fixture(scope="module")
def splits_contractions(tmp_path_factory):
    """A model whose treebank has no multiword tokens, as in old releases of UD."""
    pairs = [("wo", "n't"), ("do", "n't"), ("ca", "n't"), ("will", ""), ("", "'ll")]
    sentences = [
        sentence_from_tokens(
            [
                Token(subject, space=bool(auxiliary)),
                *[Token(auxiliary, space=not clitic)] * bool(auxiliary),
                *[Token(clitic)] * bool(clitic),
                Token(verb, space=False),
                Token("."),
            ],
            {},
            "test",
            None,
        )
        for subject, (auxiliary, clitic), verb in product(["We", "They", "I"], pairs, ["go", "know", "zorb"])
    ]
    chains = (each.with_columns({"HEAD": [*map(str, range(len(each)))]}) for each in sentences)
    treebank = tmp_path_factory.mktemp("contractions") / "train.conllu"
    treebank.write_text("".join(map(str, chains)))
    folder, small = treebank.with_name("model"), toy_language.SMALL_PIPELINE
    assert run_command(*train_arguments(treebank, folder, "epochs=8", recipe="pipeline", base=small)) == 0
    return folder


def relabelled(treebank):
    return (
        treebank.replace("\tnsubj\t", "\tactor\t")
        .replace("\troot\t", "\ttop\t")
        .replace("\tDET\t", "\tART\t")
    )


def test_new_labels_are_learnt_and_the_source_is_left_alone(command, write, toy_model, tmp_path):
    before, gold = contents(toy_model), write(relabelled(toy_treebank(20, seed=2)), "gold")
    new = write(relabelled(toy_treebank(60, seed=1)))
    command(
        *fine_tune(
            toy_model,
            new,
            tmp_path / "new",
            "--dev",
            new,
            "--set",
            "training.learning_rate=0.02",
            "--set",
            "training.update_words=100",
            "--epochs",
            6,
        )
    )
    assert contents(toy_model) == before
    parsed = write(command("parse", gold, "--model", tmp_path / "new").out, "parsed")
    by_label = json.loads(command("evaluate", gold, parsed, "--by", "label", "--json").out)["by_label"]
    assert by_label["actor"]["f1"] == by_label["top"]["f1"] == by_label["obj"]["f1"] == 100
    _, source, *_, finished = metrics(tmp_path / "new")
    assert source["dev_las"] < 85 < finished["dev_las"]


@pytest.mark.usefixtures("without_checkpoints")
def test_the_built_in_model_learns_new_tags_lemmas_and_tokens(command, write, tmp_path):
    command(*fine_tune("built-in", write(CONTRACTED * 24), tmp_path, *BRIEFLY))
    parsed = command("parse", "--text", "We won't zorb.", "--model", tmp_path).out
    assert without_places(parsed) == CONTRACTED
    card = (tmp_path / "README.md").read_text("utf-8")
    assert "fine-tuned from the built-in model" in card
    assert "CC BY-SA 4.0" in card


@pytest.mark.usefixtures("without_checkpoints")
def test_a_few_multiword_tokens_do_not_unteach_other_contractions(
    command, write, splits_contractions, tmp_path
):
    command(*fine_tune(splits_contractions, write(CONTRACTED * 30), tmp_path / "new", "--epochs", 3))
    first, second = read(
        command("parse", "--text", "They don't know. I'll go.", "--model", tmp_path / "new").out
    )
    assert first.words == ["They", "do", "n't", "know", "."]
    assert [token.form for token in tokens_of(first)] == ["They", "don't", "know", "."]
    assert [token.form for token in tokens_of(second)] == ["I", "'ll", "go", "."]
    assert first.column("MISC")[1:3] == ["start_char=5|end_char=7", "start_char=7|end_char=10"]

    apart = re.sub("2-3.*\n", "", CONTRACTED)
    command(*fine_tune(tmp_path / "new", write(apart * 2), tmp_path / "back", "--epochs", 1))
    assert load_config(tmp_path / "back").conventions.clitics == []


@pytest.mark.usefixtures("without_checkpoints")
def test_a_token_that_is_not_concatenative_is_learnt_as_an_edit(command, write, tmp_path):
    data = write(CONTRACTED.replace("2\two\t", "2\twill\t").replace("3\tn't", "3\tnot") * 24)
    command(*fine_tune("built-in", data, tmp_path, *BRIEFLY))
    (parsed,) = read(command("parse", "--text", "We won't zorb.", "--model", tmp_path).out)
    assert parsed.words == ["We", "will", "not", "zorb", "."]


def test_the_anchor_keeps_the_weights_near_their_source(command, write, toy_model, tmp_path):
    def distance(*more):
        command(
            *fine_tune(toy_model, write(relabelled(toy_treebank(20))), tmp_path / "new", "--overwrite", *more)
        )
        old, new = (load_model(each).encoder.layers.parameters() for each in (toy_model, tmp_path / "new"))
        return sum((before - after).square().sum() for before, after in zip(old, new, strict=True)).sqrt()

    assert 0 < distance() < 0.6 * distance("--set", "training.anchor=0")


@pytest.mark.usefixtures("without_checkpoints")
def test_the_source_is_kept_if_no_epoch_beats_it_on_dev(command, write, tmp_path):
    text = "The cat sat on the mat. It wasn't late, so we left. Dr. Lee saw two birds in the old garden."
    dev = write(command("parse", "--text", text).out, "dev")
    harmful = ["--set", "training.learning_rate=0.1", "--set", "segmenter.learning_rate=0.1", "--epochs", 1]
    data = write(toy_language.without_spaces(40))
    assert (
        "no epoch beat" in command(*fine_tune("built-in", data, tmp_path / "new", "--dev", dev, *harmful)).err
    )
    assert metrics(tmp_path / "new")[-1]["epoch"] == 0
    assert command("parse", "--text", text, "--model", tmp_path / "new").out == dev.read_text()
    assert load_config(tmp_path / "new").language == "en"


def test_a_margin_model_learns_on_its_own_scale_and_keeps_its_temperatures(command, toy_model, few, tmp_path):
    source = SourceModel("toy", toy_model)
    old, temperature = source.model, source.model.temperatures["tree_temperature"]
    assert temperature != 1
    extended = source.extended_model(old.recipe, old.vocabulary)
    torch.testing.assert_close(extended.scorers["arc"].weight, temperature * old.scorers["arc"].weight)
    command(*fine_tune(toy_model, few, tmp_path, "--epochs", 1, "--set", "training.learning_rate=1e-9"))
    new = load_model(tmp_path)
    assert new.temperatures == old.temperatures
    torch.testing.assert_close(new.state_dict(), old.state_dict(), atol=1e-4, rtol=2e-3)


def test_only_the_late_epochs_compete(command, write, toy_model, tmp_path):
    data = write(relabelled(toy_treebank(60)))
    command(*fine_tune(toy_model, data, tmp_path, "--dev", data, "--epochs", 5))
    _, source, *epochs, _ = metrics(tmp_path)
    assert epochs[2]["dev_las"] >= source["dev_las"]
    assert [each["saved"] for each in epochs[:4]] == [False, False, False, True]


def test_a_run_resumes_with_the_defaults_that_it_began_with(command, few, toy_model, tmp_path, monkeypatch):
    arguments = fine_tune(toy_model, few, tmp_path, "--epochs", 1, "--resume")
    with monkeypatch.context() as patch:
        patch.setitem(loading._FINE_TUNING_DEFAULTS, "training", {"learning_rate": 1e-3})
        patch.setattr(Trainer, "update", Mock(side_effect=KeyboardInterrupt))
        command(*arguments, status=130)
    assert "other settings" in command(*arguments, "--set", "training.learning_rate=2e-3", status=1).err
    command(*arguments)
    assert load_config(tmp_path).recipe.training.learning_rate == 1e-3


def test_extending_keeps_every_old_score():
    source, sentences = SourceModel("built-in", DEFAULT_MODEL), read(CONTRACTED + toy_treebank(10))
    old = source.model
    recipe = fine_tuning_recipe(read_config(DEFAULT_MODEL / "config.json")["recipe"], None, [])
    new = source.extended_model(
        recipe, make_vocabulary(make_examples(sentences, recipe)[0], recipe.at_most_one, old.vocabulary)
    ).eval()
    assert {"actor", "obl:near"} == set(new.vocabulary.labels) - set(old.vocabulary.labels)
    assert "top" in new.vocabulary.root_labels

    def scores(model):
        encoding, names = model.encoder(sentences), model.vocabulary
        labels, marks = model.label_scores(encoding, torch.tensor([[0, 4, 1], [0, 0, 4]]))
        columns = {"labels": (names.class_ids, labels), "marks": (["", *names.marks], marks)}
        classes = names.values | {"LEMMA": names.lemma_edits, "casing": range(4)}
        columns |= {name: (classes[name], each) for name, each in model.tagger(encoding, sentences).items()}
        return {
            (kind, name): row
            for kind, (its, each) in columns.items()
            for name, row in zip(its, each.T, strict=True)
        }

    before, after = scores(old), scores(new)
    assert len(after) > len(before)
    torch.testing.assert_close({key: after[key] for key in before}, before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["hashed", "span", "transformer"])
def test_a_released_model_goes_on_from_where_it_was(command, tmp_path, name):
    source, data = STORED / "models" / name, STORED / "train.conllu"
    rates = ["training.learning_rate=1e-9", *["transformer.learning_rate=1e-9"] * (name == "transformer")]
    command(*fine_tune(source, data, tmp_path, "--epochs", 1, *(f"--set={rate}" for rate in rates)))
    old, new, sentences = load_model(source), load_model(tmp_path), read_treebank(STORED / "dev.conllu")
    assert new.encoder.embedder.spelling == old.encoder.embedder.spelling
    assert annotate(new, sentences, Options()) == annotate(old, sentences, Options())


def test_frozen_weights_stay_frozen_and_new_input_tags_are_added(command, write, tmp_path):
    source = STORED / "models/transformer"
    data = write((STORED / "train.conllu").read_text("utf-8") + conll(("Oh", "NEW", 0, "root")))
    command(*fine_tune(source, data, tmp_path, "--epochs", 1, "--set", "transformer.freeze=['embeddings.*']"))
    old, new = (load_model(folder) for folder in (source, tmp_path))
    assert new.vocabulary.tags == [*old.vocabulary.tags, "NEW"]
    before, after = (model.encoder.embedder.model.state_dict() for model in (old, new))
    unchanged = {name.split(".")[0] for name in before if before[name].equal(after[name])}
    changed = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
    assert ("embeddings" in unchanged, changed) == (True, {"encoder"})


@pytest.mark.usefixtures("without_checkpoints")
def test_sentences_without_their_spacing_leave_the_segmenter_as_it_is(command, write, tmp_path):
    one_sentence = write(
        conll(("Rain", "NOUN", 2, "nsubj"), ("fell", "VERB", 0, "root"), (".", "PUNCT", "_", "_"))
    )
    assert "segmenter stays" in command(*fine_tune("built-in", one_sentence, tmp_path, "--epochs", 1)).err
    torch.testing.assert_close(
        load_segmenter(tmp_path).state_dict(), load_segmenter(DEFAULT_MODEL).state_dict(), atol=0, rtol=0
    )


def test_a_tagger_can_be_added_and_a_recipe_file_holds_only_changes(
    command, write, toy_model, treebank, tmp_path
):
    recipe = write(
        "epochs = 8\n[training]\nlearning_rate = 0.01\n[tagger]\ncolumns = ['UPOS']\n", "more.toml"
    )
    command(*fine_tune(toy_model, treebank, tmp_path, "--recipe", recipe))
    (parsed,) = Parser.load(tmp_path).parse([["the", "dog", "sees", "a", "cat", "."]], tag=True)
    assert [word["upos"] for word in parsed] == ["DET", "NOUN", "VERB", "DET", "NOUN", "PUNCT"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--system", "biaffine"], "cannot change system from '2o-span-headsplit' to 'biaffine'"),
        (["--set", "hashed.buckets=9"], "cannot change hashed.buckets from 1024 to 9"),
        (["--recipe", "tiny"], "network.lstm_size from 24 to 192"),
        (["--set", "training.rate=1"], "training.rate: unknown key"),
    ],
)
def test_another_network_is_refused(command, toy_model, treebank, tmp_path, change, message):
    assert message in command(*fine_tune(toy_model, treebank, tmp_path / "new", *change), status=1).err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("output", ["model", "link", "model/inner", "model/../model"])
def test_the_source_is_no_output(command, toy_model, treebank, tmp_path, output):
    source = shutil.copytree(toy_model, tmp_path / "model")
    (tmp_path / "link").symlink_to(source)
    before = contents(source)
    assert (
        "never changes"
        in command(*fine_tune(source, treebank, tmp_path / output, "--overwrite"), status=1).err
    )
    assert contents(source) == before


def test_without_a_source_a_recipe_and_a_dev_file_are_needed(command, treebank, tmp_path):
    arguments = ["train", "--train", treebank, "--output", tmp_path]
    assert "--recipe" in command(*arguments, "--dev", treebank, status=2).err
    assert "--dev" in command(*arguments, "--recipe", "tiny", status=2).err
    assert "no such folder" in command(*arguments, "--from", tmp_path / "absent", status=1).err


def test_an_interrupted_run_ends_as_an_unbroken_one(command, write, toy_model, tmp_path, monkeypatch):
    data, update = write(relabelled(toy_treebank(10))), Trainer.update
    whole, broken = (fine_tune(toy_model, data, tmp_path / name, "--epochs", 3, "--resume") for name in "ab")
    command(*whole)

    def interrupt(self, items, progress):
        if self.state.epoch == 2:
            raise KeyboardInterrupt
        return update(self, items, progress)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "update", interrupt)
        command(*broken, status=130)
    other = fine_tune(tmp_path / "a", data, tmp_path / "b", "--epochs", 3, "--resume")
    assert "another --from" in command(*other, status=1).err
    command(*broken)
    for name in ("model.safetensors", "README.md"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_two_processes_fine_tune(toy_model, few, tmp_path):
    in_two_processes(fine_tune(toy_model, few, tmp_path, "--epochs", 1, "--dev", few))
    assert metrics(tmp_path)[0]["processes"] == 2
    assert metrics(tmp_path)[-1]["dev_las"] > 90


@needs_treebanks
@pytest.mark.usefixtures("without_checkpoints")
def test_other_guidelines_are_learnt_from_a_few_sentences(command, write, tmp_path):
    sentences = read_treebank(TREEBANKS / "en_ewt/dev.conllu")
    few, gold = sentences[::5], sentences[1::5]
    # Without their spacing, they train only the parser.
    rows = (zip(each.words, each.tags, each.column("HEAD"), each.labels, strict=True) for each in few)
    command(*fine_tune("built-in", write("".join(conll(*each) for each in rows)), tmp_path / "new"))
    before, after = (
        evaluate(gold, [parses[0] for parses in annotate(load_model(folder), gold)]).percent("las")
        for folder in (DEFAULT_MODEL, tmp_path / "new")
    )
    assert after > before + 0.5
    assert "obl:tmod" in load_config(tmp_path / "new").vocabulary.labels


@needs_treebanks
@pytest.mark.usefixtures("without_checkpoints")
def test_twenty_sentences_do_no_harm_from_raw_text(command, write, tmp_path):
    """In this release, the words of a contraction are separate tokens."""
    sentences = read_treebank(TREEBANKS / "en_ewt/dev.conllu")
    few = [each for each in sentences[1000:] if "n't" in each.words][:20]
    gold, text = write("".join(map(str, sentences[:300])), "gold"), write(raw_text(sentences[:300]), "text")
    command(*fine_tune("built-in", write("".join(map(str, few))), tmp_path / "new"))

    def scores(model):
        parsed = write(command("parse", text, "--format", "text", "--model", model).out, "parsed")
        return json.loads(command("evaluate", gold, parsed, "--align", "--json").out)

    before, after = scores("built-in"), scores(tmp_path / "new")
    assert all(after[name]["f1"] > before[name]["f1"] - 0.3 for name in ("Tokens", "Words", "LAS"))
