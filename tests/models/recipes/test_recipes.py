"""The built-in recipes, `extends`, and `--set`."""

from typing import get_args

import pytest

from semiparse_models import InputError
from semiparse_models.evaluation.attachment import CONVENTIONS
from semiparse_models.recipes import BUILT_IN
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.recipes.schema import TrainingSettings


@pytest.mark.parametrize(
    ("name", "encoder", "tags"),
    [
        ("ud", "bert-base-multilingual-cased", True),
        ("ptb", "bert-large-cased", False),
        ("ctb", "bert-base-chinese", True),
    ],
)
def test_the_papers_recipes_have_the_authors_settings(name, encoder, tags):
    recipe = load_recipe(name)
    network, training = recipe.network, recipe.training
    assert (recipe.transformer.name, recipe.tags, recipe.epochs) == (f"google-bert/{encoder}", tags, 10)
    assert (network.tag_size, network.lstm_layers, network.lstm_size, network.dropout) == (100, 3, 1000, 0.33)
    assert network.arc_size == network.span_size == network.boundary_size == 600
    assert network.label_size == network.sibling_size == 300
    assert (recipe.transformer.learning_rate, training.learning_rate) == (5e-5, 2.5e-3)
    assert (training.warmup, training.clip, training.update_words) == (0.1, 5, 4000)
    assert (training.epsilon, training.convention) == (1e-6, "ud-nopunct" if name == "ud" else name)
    assert (recipe.loss, training.cost, training.span_cost, training.charge) == ("margin", 1, 1.5, "missed")


@pytest.mark.parametrize("name", ["tiny", "small", "base"])
def test_the_other_recipes_have_the_default_epsilon_convention_and_charge(name):
    training = load_recipe(name).training
    assert (training.epsilon, training.convention, training.charge) == (1e-8, "conll18", "spurious")


@pytest.mark.parametrize("name", BUILT_IN)
def test_only_ud_drops_long_training_sentences(name):
    training = load_recipe(name).training
    assert training.max_train_words == (200 if name == "ud" else 0)
    assert training.ignore_subtypes == (name in ("ud", "ptb", "ctb"))


def test_english_trains_a_segmenter_as_the_pipeline_does():
    english, pipeline = load_recipe("english"), load_recipe("pipeline")
    assert english.epochs * english.segmenter.passes == pipeline.epochs * pipeline.segmenter.passes
    assert english.variants == pipeline.variants.model_copy(update={"for_parser": False})


def test_a_table_extends_only_one_that_is_there(write):
    with pytest.raises(InputError, match=r"variants\.extends: tiny has no such table"):
        load_recipe(str(write('extends = "tiny"\n[variants]\nextends = "tiny"', "mine.toml")))


def test_a_recipe_takes_the_conventions_that_evaluate_does():
    assert set(get_args(TrainingSettings.model_fields["convention"].annotation)) == set(CONVENTIONS)


def test_a_file_extends_a_recipe_and_settings_come_last(write):
    path = write('\ufeffextends = "base"\r\nepochs = 7\r\n[network]\r\nlstm_size = 5\r\n', "mine.toml")
    recipe = load_recipe(str(path), ["epochs=8", "tags=false", "transformer.name=./here", "training.clip=1"])
    assert (recipe.epochs, recipe.tags, recipe.transformer.name, recipe.training.clip) == (
        8,
        False,
        "./here",
        1,
    )
    assert (recipe.network.lstm_size, recipe.network.arc_size) == (5, load_recipe("small").network.arc_size)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.lstm_sise=3", "network.lstm_sise: unknown key"),
        ("epochs=0", "epochs: Input should be greater than 0"),
        ("epochs=true", "epochs: Input should be a valid integer"),
        ("training.learning_rate=nan", "training.learning_rate: Input should be a finite number"),
        ("system=eisner", "'eisner' is not one of biaffine"),
        ("version=2", "version: Input should be 1"),
        ("tags", "not of the form KEY=VALUE"),
        ("transformer={name='x', learning_rate=1e-5, freeze=[]}", "exactly one of the tables"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe("tiny", [setting])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "epoch: unknown key"),
        ("epochs = ", "not valid TOML"),
        ("extends = 'huge'", "'huge' is not"),
    ],
)
def test_a_bad_file_is_named(write, text, message):
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        load_recipe(str(write(text, "mine.toml")))
