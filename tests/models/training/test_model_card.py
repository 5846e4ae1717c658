"""The model card."""

import shutil

from huggingface_hub import ModelCard

from tests.models.support import metrics, toy_treebank, train_arguments


def test_the_card_is_one_that_the_hub_reads_and_has_the_kept_scores(toy_model):
    card = ModelCard.load(toy_model / "README.md")
    assert (card.data.library_name, card.data.tags) == ("semiparse", ["dependency-parsing"])
    assert "| {dev_uas:.2f} | {dev_las:.2f} |".format(**metrics(toy_model)[-1]) in card.text
    assert "80 sentences" in card.text
    assert str(toy_model.parent) not in card.text


def test_a_files_name_stays_text_in_the_card(command, write, tmp_path):
    command(*train_arguments(write(toy_treebank(3), "a`\n# <b>"), tmp_path / "model", "epochs=1"))
    assert " of `a # <b>`." in (tmp_path / "model/README.md").read_text("utf-8")


def test_a_card_is_replaced_unless_someone_wrote_in_it(command, toy_model, few, tmp_path):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    arguments, card = [*train_arguments(few, folder, "epochs=1"), "--overwrite"], folder / "README.md"
    command(*arguments, "--loss", "crf")
    assert "`crf` loss" in card.read_text("utf-8")
    card.write_text(mine := card.read_text("utf-8").replace("# A semiparse", "# My"), "utf-8")
    assert "text of your own" in command(*arguments).err
    assert card.read_text("utf-8") == mine
