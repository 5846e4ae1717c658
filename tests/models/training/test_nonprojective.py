"""Learning non-projective arcs, with the pointer or with spanning trees."""

import json
import math

import conllu
import pytest
import torch

from semiparse_models import Parser
from semiparse_models.network.layers import pad
from semiparse_models.parsing.labelling import Labeller
from semiparse_models.storage.serialization import load_config
from semiparse_models.training.loss import calibrate, head_loss
from semiparse_models.treebank.trees import read_tree
from tests.models.support import (
    QUICK,
    conll,
    is_projective,
    metrics,
    random_model,
    read,
    toy_treebank,
    train_arguments,
    with_heads,
)

HINT = "--system biaffine-mst is worth trying"


def crossing_scores(command, gold, predicted, *options):
    return json.loads(command("evaluate", gold, predicted, "--json", *options).out)["crossing"]


def two_nouns(copies):
    """An adjective lies across the verb from two nouns. They have one label, so no mark tells them apart."""
    rows = [("dog", "NOUN", 3, "obl"), ("cat", "NOUN", 3, "obl"), ("sees", "VERB", 0, "root")]
    return (conll(*rows, ("former", "ADJ", 1, "amod")) + conll(*rows, ("latter", "ADJ", 2, "acl"))) * copies


@pytest.mark.parametrize("system", ["biaffine", "biaffine-mst"])
def test_the_true_head_is_found_among_words_with_one_label(command, write, tmp_path, system):
    gold, folder, parsed = write(two_nouns(10)), tmp_path / "model", tmp_path / "parsed.conllu"
    command(
        *train_arguments(gold, folder, *QUICK, "epochs=15", "training.update_words=30"), "--system", system
    )
    command("parse", gold, "--model", folder, "--output", parsed)
    assert crossing_scores(command, gold, parsed) == {
        "gold": 20,
        "predicted": 20,
        "precision": 100,
        "recall": 100,
    }


def test_the_pointer_does_not_train_the_encoder():
    model, examples = random_model()
    pointer = model.pointer_scores(model.encoder([example.sentence for example in examples]))
    head_loss(pointer, pad([example.original_heads for example in examples])).backward()
    assert {name.split(".")[0] for name, weight in model.named_parameters() if weight.grad is not None} == {
        "pointer"
    }


def test_the_odds_of_a_new_head_are_the_pointers_times_those_of_being_lifted():
    model, examples = random_model()
    encoding = model.encoder([example.sentence for example in examples])
    b = min(range(len(examples)), key=lambda b: len(examples[b].sentence))
    n, listed = len(examples[b].sentence), 0
    for d in range(2, n + 1):
        found = Labeller(model, encoding).predict(torch.tensor([(b, 1, d)])).head_log_odds[0] or {}
        heads = model.pointer_scores(encoding)[b, :, d].double().softmax(0).tolist()
        stays = model.label_scores(encoding, torch.tensor([[b, 1, d]]))[1][0].double().softmax(0)[0].item()
        odds = {h: heads[h] * (1 - stays) / (heads[1] * stays) for h in range(n + 1) if h != d}
        assert found == pytest.approx({h: math.log(x) for h, x in odds.items() if x > 1}, abs=1e-3)
        listed += len(found)
    assert listed


def test_calibration_changes_no_lowering():
    model, examples = random_model("loss=crf")
    encoding = model.encoder([example.sentence for example in examples])
    arcs = torch.tensor([(0, 1, d) for d in range(2, len(examples[0].sentence) + 1)])
    before = Labeller(model, encoding).predict(arcs).head_log_odds
    assert any(before)
    assert calibrate(model, examples)["label_temperature"] != 1
    assert Labeller(model, encoding).predict(arcs).head_log_odds == before


def test_a_spanning_tree_model_lifts_nothing_and_keeps_crossing_arcs_of_partial_trees(
    command, write, tmp_path
):
    text = toy_treebank(80).replace("\tdet\t", "\t_\t").replace("\t2\t_\t", "\t_\t_\t")
    assert any(-2 in read_tree(sentence, partial=True) for sentence in read(text))
    outcome = command(
        *train_arguments(
            write(text), tmp_path / "model", *QUICK, "epochs=4", "loss=crf", "system=biaffine-mst"
        )
    )
    started = metrics(tmp_path / "model")[0]
    assert (started["lifted_arcs"], started["dropped_arcs"]) == (0, 0)
    assert load_config(tmp_path / "model").vocabulary.marks == []
    assert "lifted" not in outcome.err
    assert HINT not in outcome.err
    parser, words = (
        Parser.load(tmp_path / "model"),
        ["the", "dog", "sees", "a", "cat", "about", "a", "plan", "."],
    )
    plan = parser.parse([words], confidence=True)[0][7]
    assert plan["head"] == 2
    assert float(plan["misc"]["HeadProb"]) == pytest.approx(
        parser.distribution([words]).arc_marginals[0, 2, 8].item(), abs=1e-4
    )


def test_kept_arcs_that_cross_condition_a_spanning_tree_model():
    parser = Parser(random_model("system=biaffine-mst")[0])
    known = [-1, 3, 4, -2, -2]
    (sentence,) = parser.parse(conllu.parse(with_heads([3, 4, "_", "_"])), keep_heads=True, confidence=True)
    restricted = parser.distribution([sentence]).condition([known])
    heads = [-1, *(token["head"] for token in sentence)]
    assert heads == restricted.argmax[0].tolist()
    assert not is_projective(heads)
    assert float(sentence.metadata["tree_prob"]) == pytest.approx(
        restricted.log_prob([heads]).exp().item(), rel=2e-3
    )


def test_train_says_when_many_arcs_cross(command, write, tmp_path):
    many = command(*train_arguments(write(two_nouns(2)), tmp_path / "many", "epochs=1"))
    assert f"25.0% of the words have a crossing arc: {HINT}" in many.err
    few = write(two_nouns(2) + with_heads([0, 1, 1, 1, 1]) * 60)
    assert HINT not in command(*train_arguments(few, tmp_path / "few", "epochs=1")).err
