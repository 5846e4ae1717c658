"""Training the parser: what it learns, resuming, several processes, and what it refuses."""

import json
import shutil
from itertools import cycle
from unittest.mock import Mock

import pytest
import torch
from accelerate import Accelerator
from huggingface_hub import ModelCard
from safetensors.torch import load_file

from semiparse_models import InputError, Parser
from semiparse_models.network.layers import pad
from semiparse_models.recipes import PROJECTIVE_SYSTEMS
from semiparse_models.storage.serialization import load_config, load_model
from semiparse_models.training import run
from semiparse_models.training.examples import make_example
from semiparse_models.training.loss import ParserLoss
from semiparse_models.training.parser_trainer import ParserTrainer
from semiparse_models.training.trainer import TrainingState, learning_rate_factor
from tests.models.processes import in_two_processes, started, wait_until
from tests.models.support import (
    CASES,
    QUICK,
    metrics,
    random_model,
    read,
    toy_treebank,
    train_arguments,
    with_heads,
)


def weights(folder):
    return load_file(folder / "model.safetensors")


def trainer(*changes):
    return ParserTrainer(Accelerator(), *random_model(*changes), [], None, TrainingState(""))


def las(command, gold, folder):
    command("parse", gold, "--model", folder, "--output", parsed := gold.with_name("parsed.conllu"))
    return json.loads(command("evaluate", gold, parsed, "--json").out)["las"]


def test_a_model_learns_crossing_arcs_and_the_best_epoch_is_kept(command, toy_model, write):
    held_out = toy_treebank(30, seed=1)
    assert "nmod" in held_out
    assert command("parse", write(held_out), "--model", toy_model).out == held_out
    started, *epochs, finished = metrics(toy_model)
    assert started["lifted_arcs"] == toy_treebank(80).count("nmod")
    assert finished["dev_las"] == max(epoch["dev_las"] for epoch in epochs)
    assert {path.name for path in toy_model.iterdir()} == {
        "README.md",
        "config.json",
        "metrics.jsonl",
        "model.safetensors",
    }


# The projective systems take the losses in turn. `test_loss.py` checks the margin loss of each.
@pytest.mark.parametrize(
    ("system", "loss"),
    [*zip(PROJECTIVE_SYSTEMS, cycle(["margin", "crf"])), ("biaffine-mst", "margin"), ("biaffine-mst", "crf")],
)
def test_every_system_learns(command, treebank, write, tmp_path, system, loss):
    arguments = train_arguments(treebank, tmp_path / "model", *QUICK, dev=write(toy_treebank(4), "dev"))
    command(*arguments, "--system", system, "--loss", loss, "--epochs", 3)
    assert las(command, write(toy_treebank(20, seed=1)), tmp_path / "model") > 85


def test_the_crf_learns_from_partial_trees(command, write, tmp_path):
    lines = [line.split("\t") for line in toy_treebank(80).split("\n")]
    for fields in lines[::3]:
        if len(fields) > 1:
            fields[6:8] = "_", "hidden"
    partial = write("\n".join(map("\t".join, lines)), "partial.conllu")
    arguments = train_arguments(partial, folder := tmp_path / "model", *QUICK, "epochs=3")
    assert "line 1: the word has no head; only --loss crf" in command(*arguments, status=1).err
    command(*arguments, "--loss", "crf")
    assert metrics(folder)[0]["dropped_arcs"] > 0
    assert "hidden" not in load_config(folder).vocabulary.labels
    assert las(command, write(toy_treebank(20, seed=1)), folder) > 85


def test_the_root_label_is_learnt(command, tmp_path):
    path = CASES / "accept/ptb-style.conllx"
    command(*train_arguments(path, tmp_path, "epochs=1", "tags=true"))
    (parsed,) = read(command("parse", path, "--model", tmp_path).out)
    assert [label == "ROOT" for label in parsed.labels] == [head == "0" for head in parsed.column("HEAD")]
    for untagged in (
        [CASES / "accept/unannotated.conllu"],
        ["--text", "Rain fell.", "--segmenter", "built-in"],
    ):
        assert "needs part-of-speech tags" in command("parse", *untagged, "--model", tmp_path, status=1).err


def test_one_word_sentences_train(command, write, tmp_path):
    command(*train_arguments(write(with_heads([0], ["top"])), tmp_path / "model", "epochs=1"))
    parsed = command("parse", "--text", "Rain fell", "--format", "tokens", "--model", tmp_path / "model").out
    assert sorted(read(parsed)[0].labels) == ["dep", "top"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("accept/empty", "there are no sentences"),
        ("refuse-as-gold/cycle", "line 1: the heads form a cycle"),
        ("refuse-as-gold/head-out-of-range", "line 1: head 9 is out of range"),
    ],
)
def test_bad_data_is_refused_before_a_model_is_overwritten(command, toy_model, tmp_path, name, message):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    assert message in command(*train_arguments(CASES / f"{name}.conllu", folder), "--overwrite", status=1).err
    torch.testing.assert_close(weights(folder), weights(toy_model))


@pytest.mark.parametrize("loss", ["margin", "crf"])
def test_a_loss_that_is_not_finite_stops_training(command, treebank, tmp_path, loss):
    arguments = train_arguments(treebank, tmp_path, "training.learning_rate=1e30", f"loss={loss}")
    assert "not finite at update" in command(*arguments, status=1).err


@pytest.mark.parametrize("loss", ["margin", "crf"])
def test_vast_scores_stop_training(command, treebank, tmp_path, loss):
    arguments = train_arguments(treebank, tmp_path, "training.learning_rate=1e4", f"loss={loss}")
    assert "scores have grown too large" in command(*arguments, status=1).err


def test_resuming_after_a_kill_gives_the_weights_of_an_unbroken_run(command, write, tmp_path):
    treebank = write(toy_treebank(40), "train")
    changes = "epochs=3", "loss=crf", "save_as=float32", "training.checkpoint_minutes=0"
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    with started(*train_arguments(treebank, broken, *changes)) as process:
        wait_until((broken / "model.safetensors").exists, process)
    other = train_arguments(write(toy_treebank(4, seed=1)), broken, *changes)
    assert "other training, dev or unlabelled sentences" in command(*other, "--resume", status=1).err
    assert "resuming after" in command(*train_arguments(treebank, broken, *changes), "--resume").err
    command(*train_arguments(treebank, whole, *changes))
    assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert [line.get("loss") for line in metrics(broken)] == [line.get("loss") for line in metrics(whole)]


def test_two_processes_learn_what_one_does(command, write, tmp_path):
    # Without dropout the runs differ only in the order of sums. Some updates have one sentence.
    changes = ["epochs=1", "loss=crf", "network.dropout=0", "hashed.dropout=0", "training.update_words=16"]
    treebank = write(toy_treebank(16))
    in_two_processes(train_arguments(treebank, tmp_path / "two", *changes))
    command(*train_arguments(treebank, tmp_path / "one", *changes))
    one, two = metrics(tmp_path / "one"), metrics(tmp_path / "two")
    assert (one[0]["processes"], two[0]["processes"]) == (1, 2)
    assert two[1]["loss"] == pytest.approx(one[1]["loss"], rel=1e-4)
    # Not the scorers: Adam magnifies rounding errors in their biases, which have no true gradient.
    encoders = (load_model(tmp_path / name).encoder.state_dict() for name in ("one", "two"))
    torch.testing.assert_close(*encoders, atol=1e-3, rtol=0)


@pytest.mark.parametrize("loss", ["margin", "crf"])
def test_mixed_precision_gives_nearly_the_same_loss(loss):
    model, examples = random_model(f"loss={loss}")
    objective = ParserLoss(model).eval()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = objective(examples)
    mixed.backward()
    assert mixed.dtype == torch.float32
    assert mixed.item() == pytest.approx(objective(examples).item(), rel=0.05)
    assert all(weight.grad.isfinite().all() for weight in objective.parameters())


def test_splitting_an_update_into_batches_does_not_change_it(command, few, tmp_path):
    changes = "epochs=1", "loss=crf", "network.dropout=0", "hashed.dropout=0", "training.update_words=30"
    for cells in (1, 10**6):
        command(*train_arguments(few, tmp_path / str(cells), *changes, f"training.batch_cells={cells}"))
    assert metrics(tmp_path / "1")[1]["loss"] == pytest.approx(
        metrics(tmp_path / "1000000")[1]["loss"], rel=1e-4
    )


def test_an_epoch_uses_each_sentence_once_in_a_new_order():
    training = trainer("training.update_words=30")
    first, second = map(training.plan, (1, 2))
    assert sorted(id(each) for update in first for each in update) == sorted(map(id, training.examples))
    assert len(first) == round(sum(map(len, training.examples)) / 30)
    assert first != second


def test_the_rate_warms_up_then_decays():
    assert [learning_rate_factor(progress, 0.1) for progress in (0, 0.05, 0.1, 0.55, 1)] == pytest.approx(
        [0, 0.5, 1, 0.5, 0]
    )
    assert learning_rate_factor(0, 0) == 1


def test_the_recipe_sets_adams_epsilon():
    for changes, epsilon in [([], 1e-8), (["training.epsilon=1e-6"], 1e-6)]:
        assert trainer(*changes).optimizer.defaults["eps"] == epsilon


def test_the_recipes_convention_picks_the_best_epoch(command, treebank, write, tmp_path):
    dev = write(toy_treebank(10, seed=1).replace("punct", "unseen"))
    arguments = train_arguments(
        treebank, tmp_path / "model", *QUICK, "epochs=2", "training.convention=ud-nopunct", dev=dev
    )
    command(*arguments)
    command("parse", dev, "--model", tmp_path / "model", "--output", parsed := tmp_path / "parsed")
    report = json.loads(command("evaluate", dev, parsed, "--json", "--convention", "ud-nopunct").out)
    assert metrics(tmp_path / "model")[-1]["dev_las"] == report["las"] > las(command, dev, tmp_path / "model")

    dev.write_text(with_heads([0]).replace("the", "!"))
    assert "leaves no words to score" in command(*arguments, "--overwrite", status=1).err
    assert metrics(tmp_path / "model")[-1]["event"] == "finished"


def test_subtypes_can_be_left_out_of_the_las_that_picks_the_epoch(command, treebank, write, tmp_path):
    dev = write(toy_treebank(10, seed=1).replace("\tdet\t", "\tdet:unseen\t"))
    changes = [*QUICK, "epochs=2", "training.convention=ud-nopunct", "training.ignore_subtypes=true"]
    arguments = train_arguments(treebank, tmp_path / "model", *changes, dev=dev)
    command(*arguments)
    command("parse", dev, "--model", tmp_path / "model", "--output", parsed := tmp_path / "parsed")
    report = json.loads(command("evaluate", dev, parsed, "--json", "--convention", "ud-nopunct").out)
    assert metrics(tmp_path / "model")[-1]["dev_las"] == report["las_without_subtypes"] > report["las"]


def test_long_sentences_can_be_left_out_of_training_alone(command, treebank, tmp_path):
    log = command(*train_arguments(treebank, tmp_path, "epochs=1", "training.max_train_words=10")).err
    assert (
        metrics(tmp_path)[0]["long_sentences"]
        == sum(len(each) > 10 for each in read(treebank.read_text()))
        > 0
    )
    assert "dev sentences are left out" not in log


def test_a_margin_model_gets_the_temperature_that_fits_dev_best(command, treebank, write, tmp_path):
    """A fifth of the dev full stops hang elsewhere, so the best temperature is neither end of the range."""
    sentences = read(toy_treebank(40, seed=1))
    dev = [
        each.with_columns({"HEAD": [*each.column("HEAD")[:-1], str(len(each) - 1)]}) for each in sentences[:8]
    ]
    dev += sentences[8:]
    arguments = train_arguments(
        treebank, tmp_path / "model", "epochs=3", "loss=margin", dev=write("".join(map(str, dev)))
    )
    command(*arguments)
    distribution = Parser.load(tmp_path / "model").distribution([each.words for each in dev])
    gold = pad([make_example(each).heads for each in dev])

    def likelihood(scale):
        scores = {name: scale * part for name, part in distribution.scores.items()}
        return type(distribution)(scores, distribution.lengths).log_prob(gold).sum()

    assert likelihood(1) > max(likelihood(0.9), likelihood(1.1))
    assert abs(metrics(tmp_path / "model")[-1]["tree_temperature"] - 1) > 0.1


@pytest.mark.parametrize(
    ("name", "changes", "language"),
    [
        ("no_bokmaal-ud-train.conllu", [], "no"),
        ("my_data.conllu", [], None),
        ("no_x-ud-train", ["language=nb"], "nb"),
    ],
)
def test_the_language_is_recorded_where_it_is_known(command, write, tmp_path, name, changes, language):
    command(*train_arguments(write(toy_treebank(3), name), tmp_path / "model", "epochs=1", *changes))
    assert json.loads((tmp_path / "model/config.json").read_text()).get("language") == language
    assert ModelCard.load(tmp_path / "model/README.md").data.language == language


def test_a_process_of_several_tries_only_its_own_card(monkeypatch):
    tried = []
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch, "zeros", lambda *_, device: tried.append(str(device)) or 1 / 0)
    with pytest.raises(InputError, match="'cuda:3' is not available"):
        run._start_accelerator("cuda")
    with pytest.raises(InputError, match="each take their own device"):
        run._start_accelerator("cuda:0")
    assert tried == ["cuda:3"]


def test_without_cuda_accelerate_is_not_left_to_choose_another_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(run, "Accelerator", Mock())
    run._start_accelerator(None)
    assert run.Accelerator.call_args.kwargs["cpu"]
