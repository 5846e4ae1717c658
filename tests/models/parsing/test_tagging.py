"""Tags, labels and lemmas that agree as in the training set, even if the network is random."""

from itertools import product

import numpy as np
import pytest
import torch

from semiparse_models import InputError, Parser
from semiparse_models.network.lemmatizer import Lemmatizer
from semiparse_models.network.model import untrained_model
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.storage.serialization import load_config, save_config
from semiparse_models.training.examples import make_examples
from semiparse_models.training.vocabulary import make_vocabulary
from semiparse_models.treebank.conll import read_conll
from tests.models.support import read, untrained_segmenter
from tests.models.toy_language import SMALL_PIPELINE, treebank

RECIPE = load_recipe("pipeline", [*SMALL_PIPELINE, "at_most_one=[]"])
COLUMNS = ("FEATS", "UPOS", "XPOS")


def vocabulary_of(*files, known=None):
    sentences = [each for name, text in enumerate(files) for each in read_conll(text.split("\n"), str(name))]
    return make_vocabulary(make_examples(sentences, RECIPE)[0], known=known)


def random_network(vocabulary):
    torch.manual_seed(0)
    model = untrained_model(RECIPE, vocabulary)
    for weight in [*model.tagger.heads.parameters(), model.labeller.weight, model.scorers["arc"].weight]:
        torch.nn.init.normal_(weight)
    return model.eval()


def words(*rows):
    """A sentence from rows of (word, lemma, UPOS, XPOS, FEATS, label). The first word heads the others."""
    lines = (
        "\t".join([str(n), *row[:5], str(int(n > 1)), row[5], "_", "_"]) for n, row in enumerate(rows, 1)
    )
    return "\n".join(lines) + "\n\n"


def rows(sentences, *names):
    return [row for sentence in sentences for row in zip(*map(sentence.column, names), strict=True)]


@torch.no_grad()
def test_tags_and_label_are_the_best_that_the_treebank_has_together():
    gold = read(treebank(30))
    model = random_network(vocabulary_of(treebank(30)))
    combinations, pairs = set(rows(gold, *COLUMNS)), set(rows(gold, "UPOS", "DEPREL"))
    (sentence,) = read(treebank(1, seed=5))
    encoded, vocabulary = model.encoder([sentence]), model.vocabulary
    tag_scores = model.tagger(encoded, [sentence])
    trees = read("".join(tree.serialize() for tree in Parser(model).kbest([sentence.words], 8, tag=True)[0]))
    assert len({tuple(rows([tree], *COLUMNS)) for tree in trees}) > 1
    for tree in trees:
        for word, (head, *found) in enumerate(rows([tree], "HEAD", "DEPREL", *COLUMNS)):
            label_scores = model.label_scores(encoded, torch.tensor([[0, int(head), word + 1]]))[0][0]
            totals = {
                (label, *tags): score
                + sum(
                    tag_scores[name][word, vocabulary.values[name].index(tag)]
                    for name, tag in zip(COLUMNS, tags, strict=True)
                )
                / 3
                for (label, score), tags in product(
                    zip(vocabulary.classes, label_scores, strict=True), combinations
                )
                if (tags[1], label) in pairs
            }
            assert tuple(found) == max(totals, key=totals.get)


def test_the_tree_does_not_depend_on_whether_tags_are_written():
    parser = Parser(random_network(vocabulary_of(treebank(30))))
    sentences = [sentence.words for sentence in read(treebank(10, seed=1))]
    plain, tagged = (
        [(word["head"], word["deprel"]) for tree in parser.parse(sentences, tag=tag) for word in tree]
        for tag in (False, True)
    )
    assert plain == tagged


def test_tags_fit_a_kept_label():
    parser = Parser(random_network(vocabulary_of(treebank(30))))
    (given,) = parser.parse([["lumo"] * 4])
    for word, label in zip(given, ["root", "det", "punct", "unheard-of"], strict=True):
        word["head"], word["deprel"] = int(label != "root"), label
    (parsed,) = parser.parse([given], keep_heads=True, tag=True)
    assert [word["upos"] for word in parsed][:3] == ["VERB", "DET", "PUNCT"]


def test_a_fixed_expression_lends_no_label_to_the_tag_of_its_first_word():
    vocabulary = vocabulary_of(
        words(
            ("go", "go", "VERB", "_", "_", "root"),
            ("at", "at", "ADP", "_", "ExtPos=ADV", "advmod"),
            ("to", "to", "ADP", "_", "_", "case"),
        )
    )
    assert vocabulary.label_tags == {"root": ["VERB"], "advmod": ["ADV"], "case": ["ADP"]}


def test_a_column_that_one_file_lacks_is_left_open_only_where_no_other_file_fills_it():
    full = words(("go", "go", "VERB", "V", "Mood=Imp", "root"), ("it", "it", "PRON", "P", "_", "obj"))
    partial = words(
        ("go", "go", "VERB", "_", "Mood=Imp", "root"), ("up", "up", "ADV", "_", "Degree=Pos", "advmod")
    )
    vocabulary = vocabulary_of(full, partial)
    assert vocabulary.tag_combinations == ["Degree=Pos\tADV\t", "Mood=Imp\tVERB\tV", "_\tPRON\tP"]
    parser = Parser(random_network(vocabulary))
    (given,) = parser.parse([["go", "up"]])
    given[0].update(head=0, deprel="root")
    given[1].update(head=1, deprel="advmod")
    assert parser.parse([given], keep_heads=True, tag=True)[0][1]["xpos"] in ("V", "P")


def test_fine_tuning_extends_the_tables_and_adds_none_to_a_model_without_them():
    source, new = vocabulary_of(treebank(30)), words(("Hei", "hei", "INTJ", "I", "Polite=Form", "root"))
    extended = vocabulary_of(new, known=source)
    assert set(extended.tag_combinations) == {*source.tag_combinations, "Polite=Form\tINTJ\tI"}
    assert extended.label_tags == source.label_tags | {"root": ["INTJ", "VERB"]}
    assert len(extended.lexicon) == len(source.lexicon) + 3 * 8
    older = source.model_copy(update={"tag_combinations": [], "label_tags": {}, "lexicon": ""})
    extended = vocabulary_of(new, known=older)
    assert (extended.tag_combinations, extended.label_tags, extended.lexicon) == ([], {}, "")


@pytest.mark.parametrize("columns", [[], ["XPOS"]])
def test_a_new_column_restricts_no_known_label(columns):
    examples, _ = make_examples(read(treebank(30)), load_recipe("pipeline", [f"tagger.columns={columns}"]))
    assert vocabulary_of(treebank(1), known=make_vocabulary(examples)).label_tags == {}


def test_missing_annotation_rules_nothing_out():
    go, it = ("go", "go", "VERB", "_", "_", "root"), ("it", "it", "PRON", "_", "_", "obj")
    unlabelled, untagged = (".", ".", "PUNCT", "_", "_", "_"), ("dog", "dog", "_", "_", "_", "root")
    source = vocabulary_of(words(go, it, unlabelled))
    assert source.label_tags == {"obj": ["PRON", "PUNCT"], "root": ["PUNCT", "VERB"]}
    loosened = vocabulary_of(words(untagged), known=source)
    assert vocabulary_of(words(go), known=loosened).label_tags == {"obj": ["PRON", "PUNCT"]}


def test_a_damaged_combination_is_named(tmp_path):
    save_config(random_network(vocabulary_of(treebank(5))), tmp_path, untrained_segmenter())
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("\\tVERB\\t", "\\tVERBAL\\t"))
    with pytest.raises(InputError, match=r"tag_combinations has .*VERBAL"):
        load_config(tmp_path)


PAIRS = [
    ("dogs", "dog"),
    ("boxes", "box"),
    ("virus", "virus"),
    ("saw", "saw"),
    ("saw", "see"),
    ("Leeds", "Leeds"),
    ("IPHONES", "iPhone"),
    ("n’t", "not"),
]


def lemmas_of_pairs():
    return vocabulary_of(words(*((word, lemma, "X", "_", "_", "dep") for word, lemma in PAIRS)))


def test_a_seen_word_gets_a_lemma_that_it_was_seen_with():
    vocabulary = lemmas_of_pairs()
    forms, generator = [word for word, _ in PAIRS] * 30 + ["n't"], np.random.default_rng(0)
    lemmatizer = Lemmatizer(vocabulary)
    edits = lemmatizer.mask_inapplicable(
        torch.tensor(generator.normal(0, 9, (len(forms), len(vocabulary.lemma_edits)))), forms
    )
    lemmas = lemmatizer.predict(forms, edits.numpy(), generator.normal(0, 9, (len(forms), 4)))
    assert set(zip(forms, lemmas, strict=True)) == {*PAIRS, ("n't", "not")}


@pytest.mark.parametrize(
    ("word", "by_ending", "lemma"),
    [
        ("viruses", {"s": 9, "es": 0}, "virus"),
        ("viruses", {"s": 20, "es": 0}, "viruse"),
        ("muses", {"s": 1, "es": 0}, "muse"),
        ("http://a.org/Dogs", {"s": 9, "": 0}, "http://a.org/Dogs"),
        ("saws", {"": 1, "s": 0}, "saw"),
        ("saws", {"": 3, "s": 0}, "saws"),
    ],
)
def test_an_unseen_word_prefers_a_known_lemma(word, by_ending, lemma):
    vocabulary = lemmas_of_pairs()
    edits = np.array([[by_ending.get(edit.old_end, -np.inf) for edit in vocabulary.lemma_edits]])
    assert Lemmatizer(vocabulary).predict([word], edits, np.eye(1, 4)) == [lemma]


def test_the_lexicon_lists_no_word():
    stored = lemmas_of_pairs().model_dump_json()
    assert "iPhone" in stored  # As an irregular form.
    assert not any(word in stored for word in ("dog", "box", "virus", "Leeds"))


def test_every_lemma_of_the_training_set_is_a_target():
    lemmatizer = Lemmatizer(lemmas_of_pairs())
    for word, lemma in PAIRS:
        edit, casing = lemmatizer.classes(word, lemma)
        assert lemmatizer.casings[casing](lemmatizer.table.edits[edit].apply(word)) == lemma
