"""The `pipeline` recipe, from a treebank to full CoNLL-U from raw text."""

import json
import pickle
import random
import re
import shutil
from unittest.mock import patch

import pytest
import torch

from semiparse_models import InputError, Parser
from semiparse_models.storage.serialization import load_config, load_segmenter
from semiparse_models.training.segmenter_examples import make_segmenter_examples
from semiparse_models.training.segmenter_trainer import SegmenterLoss
from semiparse_models.training.trainer import Trainer
from semiparse_models.treebank.characters import Casing, has_dotless_i
from semiparse_models.treebank.sentence import DEPREL, FEATS, HEAD, LEMMA, UPOS, XPOS
from semiparse_models.treebank.tokens import raw_text, tokens_of
from tests.models import toy_language
from tests.models.processes import in_two_processes
from tests.models.support import (
    CASES,
    CLEAN,
    QUICK,
    metrics,
    read,
    run_command,
    train_arguments,
    without_places,
)

TAGGED = [LEMMA, UPOS, XPOS, FEATS]
UNSEEN = toy_language.treebank(30, seed=1)


def arguments(treebank, folder, *changes, dev=None):
    return train_arguments(
        treebank, folder, *changes, dev=dev, recipe="pipeline", base=toy_language.SMALL_PIPELINE
    )


def train_tagger(command, write, text, *changes, more=()):
    """The `pipeline` recipe without its segmenter. It returns the model's folder."""
    treebank, tagger = write(text), ["tagger.columns=['LEMMA', 'UPOS', 'XPOS', 'FEATS']", "tagger.size=32"]
    dev, folder = write("".join(map(str, read(text)[:20])), "dev"), treebank.with_name("model")
    command(*train_arguments(treebank, folder, *QUICK, *tagger, "loss=crf", *changes, dev=dev), *more)
    return folder


def blanked(text, *columns):
    return "".join(str(each.with_columns(dict.fromkeys(columns, ["_"] * len(each)))) for each in read(text))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    treebank = tmp_path_factory.mktemp("pipeline") / "toy.conllu"
    treebank.write_text(toy_language.treebank(150))
    (dev := treebank.with_name("dev.conllu")).write_text(toy_language.treebank(20, seed=2))
    assert run_command(*arguments(treebank, treebank.with_name("model"), "epochs=7", dev=dev)) == 0
    return treebank.with_name("model")


def test_raw_text_gets_every_column(command, write, model):
    found = command("parse", write(raw_text(read(UNSEEN))), "--format", "text", "--model", model).out
    assert "\tdel\t_" in found
    assert "\tsol mare\t" in found
    assert without_places(found) == UNSEEN


def test_edits_carry_over_to_new_words(model):
    (sentence,) = Parser.load(model).parse_text("Lumo gemirt torvas nilkoke.")
    assert [word["form"] for word in sentence[2:6]] == ["torvas", "nilkoke", "nilko", "ke"]
    assert [word["lemma"] for word in sentence.filter(upos="NOUN")] == ["lumo", "torva", "nilko"]


def test_python_gives_what_the_command_does_with_offsets(command, write, model):
    text = "\ufeff  Sol\r\nmare mir lumos del taru.\r\n\r\nHolm gelaudt virna peskoke."
    sentences = pickle.loads(pickle.dumps(Parser.load(model))).parse_text(text)
    spans = [
        (word["form"], text[word["misc"]["start_char"] : word["misc"]["end_char"]])
        for sentence in sentences
        for word in sentence
    ]
    assert [pair for pair in spans if pair[0] != pair[1]] == [
        ("Sol mare", "Sol\r\nmare"),
        ("de", "del"),
        ("el", "del"),
    ]
    assert spans[-4:-1] == [("peskoke", "peskoke"), ("pesko", "pesko"), ("ke", "ke")]
    written = command("parse", write(text), "--format", "text", "--model", model).out
    as_read = write(text).read_text("utf-8-sig")  # A file's offsets count a line end as one character.
    assert "".join(sentence.serialize() for sentence in Parser.load(model).parse_text(as_read)) == written


def test_other_columns_change_only_with_tag(command, write, model):
    bare = blanked(UNSEEN, *TAGGED, HEAD, DEPREL).replace("\t.\t_\t_", "\t.\tstop\tX")
    kept = command("parse", write(bare), "--model", model).out
    assert blanked(kept, HEAD, DEPREL) == bare
    assert command("parse", write(bare), "--model", model, "--tag").out == UNSEEN

    words = "--text", "Lumos mir taru .", "--format", "tokens", "--model", model
    assert read(command("parse", *words).out)[0].is_blank(UPOS)
    ranked = read(command("parse", *words, "--tag", "--kbest", 2).out)
    assert [each.column(LEMMA) for each in ranked] == [["lumo", "mir", "taru", "."]] * 2


def test_in_python_a_string_is_tagged_and_words_only_if_asked(model):
    parser, sentences = Parser.load(model), ["Lumos mir taru.", ["Lumos", "mir", "taru", "."]]
    from_text, from_words = parser.parse(sentences)
    assert (from_text[0]["lemma"], from_text[0]["feats"]) == ("lumo", {"Gender": "Neut", "Number": "Plur"})
    assert (from_words[0]["lemma"], from_words[0]["upos"]) == (None, None)
    assert [tree[0]["xpos"] for (tree,) in parser.kbest(sentences, 1, tag=True)] == ["NS", "NS"]


def test_a_string_stays_one_sentence(model):
    (sentence,) = Parser.load(model).parse(["Lumo mir taru.\n\nHolm laud virna."])
    assert (len(sentence), sentence.metadata) == (8, {"text": "Lumo mir taru. Holm laud virna."})


def test_a_model_with_no_segmenter_refuses_raw_text_unless_it_borrows_one(command, write, toy_model, model):
    for format in ("text", "lines", "jsonl"):
        outcome = command("parse", write('{"text": "A"}'), "--format", format, "--model", toy_model, status=1)
        assert ("--segmenter MODEL" in outcome.err, outcome.out) == (True, "")
    parser = Parser.load(toy_model)
    for call in (
        parser.parse_text,
        lambda text: parser.parse([text]),
        lambda text: parser.distribution([text]),
    ):
        with pytest.raises(InputError, match="segmenter=MODEL"):
            call("A dog barks.")
    text, words = "Holm mir taru del lumo.", ["Holm", "mir", "taru", "de", "el", "lumo", "."]
    for borrower in (toy_model, "built-in"):
        assert (
            read(command("parse", "--text", text, "--model", borrower, "--segmenter", model).out)[0].words
            == words
        )
    (sentence,) = Parser.load(toy_model, segmenter=model).parse_text(text)
    assert [word["form"] for word in sentence.filter(id=lambda each: isinstance(each, int))] == words
    assert (
        "no segmenter to borrow" in command("parse", "--text", text, "--segmenter", toy_model, status=1).err
    )
    assert "is for --format" in command("parse", CLEAN, "--segmenter", model, status=1).err


def test_lemmas_take_the_casing_of_the_treebanks_alphabet(command, write, tmp_path):
    nouns = ["ışık", "ırmak", "ilaç", "inek", "ısı"]
    treebank = re.sub(r"(?<=[\t ])I(?=laç|nek)", "İ", toy_language.treebank(150, nouns=nouns))
    train_tagger(command, write, treebank, "epochs=4", "variants.capitals=0.2")
    words = {"Işıks": "ışık", "IRMAKS": "ırmak", "İlaçs": "ilaç", "İNEK": "inek", "Ilık": "ılık"}
    parses = Parser.load(tmp_path / "model").parse([[word, "mir", "ısı", "."] for word in words], tag=True)
    assert [parse[0]["lemma"] for parse in parses] == list(words.values())
    assert Casing(dotless_i=True).upper("ilık") == "İLIK"
    assert Casing(dotless_i=True).capitalize("iLIK") == "İlık"
    assert not has_dotless_i({"Kadıköy", *map(str, range(100))})


def test_a_model_with_no_tagger(command, toy_model):
    borrowing = ["--model", toy_model, "--segmenter", "built-in"]
    (sentence,) = read(command("parse", "--text", "The dog can't see.", *borrowing).out)
    assert sentence.words == ["The", "dog", "ca", "n't", "see", "."]
    assert sentence.is_blank(UPOS)
    assert Parser.load(toy_model, segmenter="built-in").parse_text("A dog barks.")[0][0]["upos"] is None
    assert "predicts no tags" in command("parse", CLEAN, "--model", toy_model, "--tag", status=1).err
    with pytest.raises(InputError, match="predicts no tags"):
        Parser.load(toy_model).parse([["dog"]], tag=True)


def test_a_script_without_spaces_and_a_treebank_without_tags(command, write, tmp_path):
    outcome = command(
        *arguments(
            write(toy_language.without_spaces(60)),
            tmp_path / "model",
            *QUICK,
            "epochs=6",
            dev=write(toy_language.without_spaces(3), "dev"),
        )
    )
    assert "no annotation in LEMMA, UPOS, XPOS, FEATS" in outcome.err
    gold = read(toy_language.without_spaces(60, seed=1))
    text = "".join(sentence.comment("text") for sentence in gold)  # Longer than a window.
    found = read(command("parse", "--text", text, "--model", tmp_path / "model").out)
    assert [each.words for each in found] == [each.words for each in gold]


def test_an_empty_column_is_skipped_and_kept(command, write, tmp_path):
    treebank = write(blanked(toy_language.treebank(20), XPOS, FEATS), "train.conllu")
    command(*arguments(treebank, tmp_path / "model", "epochs=1"))
    assert load_config(tmp_path / "model").vocabulary.columns == [LEMMA, UPOS]
    tagged = read(command("parse", write(UNSEEN), "--model", tmp_path / "model", "--tag").out)
    for name in (XPOS, FEATS):
        assert [each.column(name) for each in tagged] == [each.column(name) for each in read(UNSEEN)]


def test_a_file_without_features_does_not_teach_that_there_are_none(command, write):
    bare = write(blanked(toy_language.treebank(90), FEATS), "bare")
    model = train_tagger(command, write, toy_language.treebank(30), "epochs=3", more=["--train", bare])
    assert metrics(model)[-1]["dev_feats"] > 85


@pytest.mark.parametrize("stop", [("segmenter", 1, 1), ("segmenter", 3, 0), ("parser", 2, 1)], ids=str)
def test_a_run_resumes_in_either_stage_to_the_same_files(command, write, tmp_path, stop):
    treebank, checkpoint = write(toy_language.treebank(20)), Trainer.checkpoint
    changes = "epochs=2", "training.checkpoint_minutes=0"

    def interrupt(loop):
        checkpoint(loop)
        if (loop.state.stage, loop.state.epoch, loop.state.update) == stop:
            raise KeyboardInterrupt

    with patch.object(Trainer, "checkpoint", interrupt):
        command(*arguments(treebank, tmp_path / "broken", *changes), status=130)
    assert f"of the {stop[0]}" in command(*arguments(treebank, tmp_path / "broken", *changes), "--resume").err
    command(*arguments(treebank, tmp_path / "whole", *changes))
    for name in ("config.json", "segmenter.safetensors", "model.safetensors"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    events = [line["event"] for line in metrics(tmp_path / "broken")]
    assert events == ["started", "segmenter", "segmenter", "epoch", "epoch", "finished"]


def test_two_processes_train_both_stages(write, tmp_path):
    in_two_processes(
        arguments(
            write(toy_language.treebank(60)), tmp_path / "model", *QUICK, "epochs=3", dev=write(UNSEEN, "dev")
        )
    )
    lines = metrics(tmp_path / "model")
    assert (lines[0]["processes"], lines[-1]["event"]) == (2, "finished")
    assert min(lines[3]["dev_tokens"], lines[-1]["dev_lemma"]) > 90


def test_the_segmenter_trains_in_mixed_precision(model):
    loss = SegmenterLoss(load_segmenter(model))
    torch.nn.init.normal_(loss.segmenter.emission.weight, generator=torch.Generator().manual_seed(0))
    examples = list(
        make_segmenter_examples([tokens_of(sentence) for sentence in read(UNSEEN)], random.Random(0))
    )
    with torch.autocast("cpu", torch.bfloat16):
        mixed = loss(examples)
    mixed.backward()
    assert mixed.item() == pytest.approx(loss(examples).item(), rel=0.05)
    assert all(weight.grad.isfinite().all() for weight in loss.parameters())


def test_overwriting_leaves_no_old_segmenter(command, model, few, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    command(*train_arguments(few, folder, "epochs=1"), "--overwrite")
    assert not (folder / "segmenter.safetensors").exists()


def test_a_missing_or_misdescribed_segmenter_is_named(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["conventions"]["expansions"].pop()
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"segmenter\.safetensors does not fit"):
        Parser.load(folder)
    (folder / "segmenter.safetensors").unlink()
    with pytest.raises(InputError, match=r"it has no segmenter\.safetensors"):
        Parser.load(folder)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tags=true", "cannot both read tags and predict"),
        ('tagger.columns=["DEPS"]', "tagger.columns.0: Input should be 'LEMMA'"),
        ("segmenter.buckets=4000000000", "its largest tensor is segmenter.table.weight"),
    ],
)
def test_a_bad_recipe_is_named(command, treebank, tmp_path, setting, message):
    assert message in command(*arguments(treebank, tmp_path, setting), status=1).err


def test_a_bad_multiword_token_in_dev_is_named_before_a_model_is_overwritten(command, write, model, tmp_path):
    folder, broken = (
        shutil.copytree(model, tmp_path / "model"),
        write(UNSEEN.replace("4-5\t", "4-9\t"), "dev"),
    )
    outcome = command(*arguments(write(UNSEEN), folder), "--dev", broken, "--overwrite", status=1)
    assert "multiword token 4-9 is not followed" in outcome.err
    assert metrics(folder) == metrics(model)


def test_odd_words_train_and_a_treebank_with_no_spacing_is_warned_of(command, tmp_path):
    outcome = command(*arguments(CASES / "accept/odd-words.conllu", tmp_path / "model", "epochs=1"))
    assert "neither `# text` nor SpaceAfter" in outcome.err


@pytest.mark.parametrize("apostrophe", ["'", "’"])
def test_a_lemma_has_the_treebanks_kind_of_apostrophe(command, write, tmp_path, apostrophe):
    treebank = toy_language.treebank(40, nouns=["ta’ru"]).replace(
        "\tta’ru\tNOUN", f"\tta{apostrophe}ru\tNOUN"
    )
    train_tagger(command, write, treebank, "epochs=4")
    assert metrics(tmp_path / "model")[-1]["dev_lemma"] == 100
