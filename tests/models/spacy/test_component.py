"""The spaCy component."""

import pickle
import shutil
import subprocess
import sys

import pytest
import spacy
import srsly
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc
from spacy.training import Example

from semiparse_models import InputError, Parser
from semiparse_models.network.encoder import Encoder
from semiparse_models.spacy import noun_chunks
from tests.models.support import CASES, toy_treebank, train_arguments, words_of
from tests.released.artefacts import PIPELINE, STORED

TEXTS = ["The mice weren't there. We left a note.", "", "She saw the man with a telescope."]


def pipeline(language="en", **config):
    nlp = spacy.blank(language)
    nlp.add_pipe("semiparse", config=config)
    return nlp


@pytest.fixture(scope="module")
def nlp():
    return pipeline()


def rows(doc):
    return [(t.text, t.head.i, t.dep_, t.pos_, t.tag_, t.lemma_, str(t.morph), t.is_sent_start) for t in doc]


def test_a_document_has_what_the_parser_finds(nlp):
    doc = nlp(TEXTS[0])
    for span, sentence in zip(doc.sents, Parser.load().parse_text(TEXTS[0]), strict=True):
        for token, word in zip(span, words_of(sentence), strict=True):
            assert (token.text, token.lemma_, token.pos_, token.tag_) == tuple(
                word[key] for key in ("form", "lemma", "upos", "xpos")
            )
            assert token.morph.to_dict() == (word["feats"] or {})
            arc = (span[word["head"] - 1], word["deprel"]) if word["head"] else (token, "ROOT")
            assert (token.head, token.dep_) == arc
    assert all(
        doc.has_annotation(name, require_complete=True) for name in ("DEP", "POS", "TAG", "LEMMA", "MORPH")
    )


@given(
    st.lists(st.sampled_from(["It", "rained", ".", "?", " ", "  ", "\n\n", "\t", "\u200b", "_", "#"])).map(
        "".join
    )
)
def test_any_text_gives_one_tree_for_each_sentence(nlp, text):
    doc = nlp(text)
    for sentence in doc.sents:
        assert [token for token in sentence if token.dep_ == "ROOT"] == [sentence.root]
        assert list(sentence.root.subtree) == list(sentence)
    assert all(token.dep_ and not (token.head.is_space and doc.text.strip()) for token in doc)


def test_a_pipe_shares_batches_and_keeps_the_order(nlp, monkeypatch):
    expected, sizes, forward = [rows(nlp(text)) for text in TEXTS * 4], [], Encoder.forward
    monkeypatch.setattr(
        Encoder, "forward", lambda self, batch: sizes.append(len(batch)) or forward(self, batch)
    )
    assert [rows(doc) for doc in nlp.pipe(TEXTS * 4, batch_size=6)] == expected
    assert sizes == [6, 6]


def test_sentence_starts_that_are_set_are_kept(nlp):
    words = ["It", "rained", ".", "We", "left", "it", "there", ".", "They", "stayed", "."]
    starts = [True, None, None, False, None, True, *[None] * 5]
    assert [sentence.start for sentence in nlp(Doc(nlp.vocab, words, sent_starts=starts)).sents] == [0, 5, 8]


def test_a_long_sentence_is_cut():
    assert [len(sentence) for sentence in pipeline(max_words=3)(TEXTS[2]).sents] == [3, 3, 2]


def test_a_model_that_reads_tags_takes_the_documents():
    nlp, words, tags = (
        pipeline(model=str(STORED / "models/transformer"), segmenter="built-in"),
        ["the", "dog", "sees"],
        ["DET", "NOUN", "VERB"],
    )
    doc = nlp(Doc(nlp.vocab, words, pos=tags))
    assert ([token.pos_ for token in doc], doc.has_annotation("DEP"), doc.has_annotation("LEMMA")) == (
        tags,
        True,
        False,
    )
    with pytest.raises(InputError, match="needs part-of-speech tags"):
        nlp("the dog sees")


def test_a_saved_pipeline_needs_no_model_folder(nlp, toy_model, tmp_path):
    own = pipeline(model=str(shutil.copytree(toy_model, tmp_path / "model")), segmenter="built-in")
    expected = rows(own(TEXTS[0]))
    assert expected != rows(nlp(TEXTS[0]))
    nlp.to_disk(tmp_path / "saved")
    own.to_disk(tmp_path / "saved")
    shutil.rmtree(tmp_path / "model")
    spacy.load(tmp_path / "saved").to_disk(tmp_path / "saved")
    loaded = spacy.load(tmp_path / "saved")
    assert rows(loaded(TEXTS[0])) == rows(pickle.loads(pickle.dumps(loaded))(TEXTS[0])) == expected
    with pytest.raises(InputError, match="no such folder"):
        pipeline(model=str(tmp_path / "model"))("Hi")


def test_saving_a_pipeline_onto_its_own_folder_leaves_the_weights_untouched(toy_model, tmp_path):
    pipeline(model=str(toy_model)).to_disk(tmp_path)
    before = (weights := tmp_path / "semiparse/model.safetensors").stat()
    spacy.load(tmp_path).to_disk(tmp_path)
    assert (weights.stat().st_ino, weights.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_it_needs_no_import_and_survives_a_fork_after_threads_have_run(nlp):
    program = f"""
import sys, spacy, torch
torch.set_num_threads(2)
nlp = spacy.blank("en")
assert "semiparse_models.network" not in sys.modules
nlp.add_pipe("semiparse")
list(nlp.pipe({TEXTS} * 20))
docs = nlp.pipe({TEXTS} * 4, n_process=2, batch_size=6)
print([[(t.head.i, t.dep_, t.lemma_) for t in doc] for doc in docs])
"""
    expected = [[(t.head.i, t.dep_, t.lemma_) for t in nlp(text)] for text in TEXTS] * 4
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=200) == f"{expected}\n"


@pytest.mark.parametrize("has_sentences", [False, True])
def test_paragraphs_are_spans(nlp, has_sentences):
    doc = nlp((CASES / "text/paragraphs.txt").read_text())
    if has_sentences:  # Then the segmenter does not run.
        del doc.spans["paragraphs"]
        doc = nlp(doc)
    spans = [span.text for span in doc.spans["paragraphs"]]
    assert spans == ["Annual Report", "Sales rose.   Costs fell.", "Outlook"]


def test_without_a_segmenter_the_sentences_must_be_set(toy_model):
    nlp = pipeline(model=str(toy_model))
    with pytest.raises(InputError, match='"segmenter": MODEL'):
        nlp(TEXTS[0])
    nlp.add_pipe("sentencizer", first=True)
    assert [len(sentence) for sentence in nlp(TEXTS[0]).sents] == [6, 5]


def test_a_saved_pipeline_without_a_segmenter_can_borrow_one_as_it_loads(toy_model, tmp_path):
    pipeline(model=str(toy_model)).to_disk(tmp_path)
    config = tmp_path / "config.cfg"
    config.write_text(config.read_text().replace("segmenter = null\n", ""))  # As 0.2.0 wrote it.
    nlp = spacy.load(tmp_path, config={"components.semiparse.segmenter": "built-in"})
    assert len(list(nlp(TEXTS[0]).sents)) == 2


def test_bytes_hold_the_model(nlp, toy_model, tmp_path):
    own = pipeline(model=str(toy_model), segmenter=str(PIPELINE / "models/pipeline"))
    loaded = pipeline().from_bytes(own.to_bytes())
    loaded.to_disk(tmp_path)
    copies = [
        loaded,
        pipeline().from_bytes(loaded.to_bytes()),
        spacy.load(tmp_path),
        pickle.loads(pickle.dumps(loaded)),
    ]
    assert all(rows(each(TEXTS[0])) == rows(own(TEXTS[0])) != rows(nlp(TEXTS[0])) for each in copies)


@pytest.mark.parametrize("name", ["../config.json", "encoder/..", "other"])
def test_bytes_name_only_a_models_files(name):
    with pytest.raises(InputError, match="not a file of a semiparse model"):
        pipeline().get_pipe("semiparse").from_bytes(srsly.msgpack_dumps({name: b""}))


@pytest.mark.parametrize(
    ("text", "chunks"),
    [
        (
            "The old man gave his daughter a book about birds in the garden.",
            ["The old man", "his daughter", "a book", "birds", "the garden"],
        ),
        (
            "She is a very good doctor, and John Smith likes cats and dogs.",
            ["She", "a very good doctor", "John Smith", "cats", "dogs"],
        ),
        ("We sold the farmer's two horses.", ["We", "the farmer's two horses"]),
    ],
)
def test_noun_chunks_follow_the_universal_labels(nlp, text, chunks):
    doc = nlp(f"It rained. {text}")
    assert [chunk.text for chunk in doc.noun_chunks] == ["It", *chunks]
    assert [chunk.text for chunk in list(doc.sents)[1].noun_chunks] == chunks


def test_noun_chunks_still_follow_spacys_own_labels(nlp):
    words, tags = ["See", "her", "dog"], ["VERB", "PRON", "NOUN"]
    doc = Doc(nlp.vocab, words, pos=tags, heads=[0, 2, 0], deps=["ROOT", "poss", "dobj"])
    assert [chunk.text for chunk in doc.noun_chunks] == ["her dog"]


def test_noun_chunks_are_found_once_for_all_sentences_and_again_after_an_edit(nlp, monkeypatch):
    calls, find = [], noun_chunks._chunks
    monkeypatch.setattr(noun_chunks, "_chunks", lambda doc: calls.append(doc) or find(doc))
    doc = nlp("The dog barked. " * 5)
    assert [[chunk.text for chunk in sentence.noun_chunks] for sentence in doc.sents] == [["The dog"]] * 5
    assert len(calls) == 1
    doc[0].dep_ = "dep"
    assert [chunk.text for chunk in doc.noun_chunks] == ["dog", *["The dog"] * 4]


def test_it_is_scored_as_spacys_components_are(nlp):
    gold = nlp("The cat sat down.")
    gold[0].dep_, gold[1].pos_, gold[2].lemma_ = "amod", "X", "stand"
    scores = nlp.evaluate([Example(nlp.make_doc(gold.text), gold)])
    expected = {
        "dep_uas": 1,
        "dep_las": 3 / 4,
        "pos_acc": 4 / 5,
        "lemma_acc": 4 / 5,
        "tag_acc": 1,
        "morph_acc": 1,
        "sents_f": 1,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_only_the_document_that_fails_goes_to_the_error_handler():
    nlp, failed = pipeline(model=str(STORED / "models/transformer"), segmenter="built-in"), []
    docs = [
        Doc(nlp.vocab, [word], pos=tags)
        for word, tags in [("dog", ["NOUN"]), ("cat", None), ("bird", ["NOUN"])]
    ]
    with pytest.raises(InputError, match="needs part-of-speech tags"):
        list(nlp.pipe(docs))
    nlp.set_error_handler(lambda name, _, docs, error: failed.append((name, [doc[0].text for doc in docs])))
    assert [doc[0].text for doc in nlp.pipe(docs)] == ["dog", "bird"]
    assert failed == [("semiparse", ["cat"])]


def test_a_pipeline_of_another_language_is_refused(command, write, tmp_path):
    with pytest.raises(InputError, match="model's language is 'en', and the pipeline's is 'de'"):
        pipeline("de")("Hallo")
    assert pipeline("xx")("Hello")[0].dep_ == "ROOT"
    command(*train_arguments(write(toy_treebank(3), "no_bokmaal-ud-train"), tmp_path / "model", "epochs=1"))
    config = {"model": str(tmp_path / "model"), "segmenter": "built-in"}
    assert pipeline("nb", **config)("Hei")[0].dep_ == "ROOT"
    with pytest.raises(InputError, match="language is 'no'"):
        pipeline(**config)("Hello")
