"""Registers the component. spaCy imports this for every pipeline, so the parser is imported only on use."""

from typing import Any

from spacy.language import Language

from semiparse_models import limits

_NON_UD_LANGUAGES = ("de", "en")  # spaCy's noun chunk rules for other languages already use UD labels.


@Language.factory(
    "semiparse",
    default_config={"model": None, "segmenter": None, "device": "cpu", "max_words": limits.PARSED_WORDS},
    assigns=[
        "token.head",
        "token.dep",
        "token.is_sent_start",
        "doc.sents",
        "token.pos",
        "token.tag",
        "token.morph",
        "token.lemma",
    ],
    default_score_weights={"dep_uas": 0.5, "dep_las": 0.5}
    | dict.fromkeys(["sents_f", "pos_acc", "tag_acc", "morph_acc", "lemma_acc"], 0.0),
)
def make_component(
    nlp: Language, name: str, model: str | None, segmenter: str | None, device: str, max_words: int
) -> Any:
    from semiparse_models.spacy.component import Component
    from semiparse_models.spacy.noun_chunks import NounChunks

    if nlp.lang in _NON_UD_LANGUAGES or nlp.vocab.get_noun_chunks is None:
        nlp.vocab.get_noun_chunks = NounChunks(nlp.vocab.get_noun_chunks)
    return Component(name, nlp.lang, model, segmenter, device, max_words)
