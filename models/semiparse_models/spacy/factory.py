"""The entry point. spaCy imports it for every pipeline, so the parser is loaded only if it is asked for."""

from typing import Any

from spacy.language import Language

from semiparse_models import limits


@Language.factory(
    "semiparse",
    default_config={"model": None, "device": "cpu", "max_words": limits.PARSED_WORDS},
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
)
def make_component(nlp: Language, name: str, model: str | None, device: str, max_words: int) -> Any:
    from semiparse_models.spacy.component import Component

    return Component(model, device, max_words)
