import pickle
import shutil
import subprocess
import sys

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc

from semiparse_models import InputError, Parser
from semiparse_models.network.encoder import Encoder
from tests.released.artefacts import STORED

TEXTS = ["The mice weren't there. We left a note.", "", "She saw the man with a telescope."]


def pipeline(**config):
    nlp = spacy.blank("en")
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
        for token, word in zip(span, sentence, strict=True):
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
        pipeline(model=str(STORED / "models/transformer")),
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
    own = pipeline(model=str(shutil.copytree(toy_model, tmp_path / "model")))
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


def test_it_needs_no_import_and_survives_a_fork_after_threads_have_run(nlp):
    program = f"""
import sys, spacy, torch
torch.set_num_threads(2)
nlp = spacy.blank("en")
assert "semiparse_models.network" not in sys.modules
nlp.add_pipe("semiparse")
list(nlp.pipe({TEXTS} * 50))
docs = nlp.pipe({TEXTS} * 20, n_process=2, batch_size=20)
print([[(t.head.i, t.dep_, t.lemma_) for t in doc] for doc in docs])
"""
    expected = [[(t.head.i, t.dep_, t.lemma_) for t in nlp(text)] for text in TEXTS] * 20
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=200) == f"{expected}\n"
