"""The parser as Python callers see it."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from conllu import TokenList

from semiparse import DependencyStructure
from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.network.devices import usable_device
from semiparse_models.network.model import Model
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import parse_stream
from semiparse_models.parsing.tags import require_own_tags
from semiparse_models.storage.folder import DEFAULT_MODEL, load_model
from semiparse_models.treebank.token_lists import SentenceLike, as_sentence, as_token_list, with_parse


class Parser:
    """A trained dependency parser. Get one from `Parser.load`.

    Its methods take a list of sentences. Each is a list of words, a `conllu.TokenList`, or a string that
    holds one sentence of raw text. They leave their input as it was, and give an empty sentence back
    empty. Threads may share a parser, and it can be pickled.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    def load(cls, folder: str | PathLike[str] | None = None, device: str | torch.device = "cpu") -> Self:
        """Load a model folder, or with no argument the English model that comes with the package.

        Raises:
            InputError: If the folder is missing, damaged, or from a newer version, or the device is absent.
        """
        chosen = usable_device(device)
        return cls(load_model(DEFAULT_MODEL if folder is None else Path(folder)).to(chosen))

    def parse(
        self,
        sentences: Iterable[SentenceLike],
        *,
        confidence: bool = False,
        keep_heads: bool = False,
        mbr: bool = False,
        max_words: int = limits.PARSED_WORDS,
    ) -> list[TokenList]:
        """Each sentence with its heads and labels filled in.

        Args:
            sentences: What to parse.
            confidence: Add `HeadProb` and `LabelProb` to each word's `misc`, and `tree_prob` to the metadata.
            keep_heads: Keep the heads and labels that are filled in, and predict the rest.
            mbr: Choose the tree with the most expected correct heads, in place of the best-scoring one.
            max_words: A longer sentence is returned with `None` for its heads, and a warning is logged.
        """
        options = Options(confidence=confidence, keep_heads=keep_heads, mbr=mbr)
        return [parses[0] for parses in self._parse(sentences, options, max_words)]

    def kbest(
        self,
        sentences: Iterable[SentenceLike],
        k: int,
        *,
        confidence: bool = False,
        keep_heads: bool = False,
        max_words: int = limits.PARSED_WORDS,
    ) -> list[list[TokenList]]:
        """Up to `k` distinct trees for each sentence, best first, with `rank` and `score` in their metadata.

        The other arguments are those of `parse`.
        """
        return self._parse(
            sentences, Options(confidence=confidence, keep_heads=keep_heads, kbest=k), max_words
        )

    @torch.no_grad()
    def distribution(self, sentences: Iterable[SentenceLike]) -> DependencyStructure:
        """The model's structure with its scores for these sentences, as one padded batch.

        If the system is projective, a crossing arc appears in its lifted form.
        """
        model = self._model
        batch = [as_sentence(tokens, number) for number, tokens in enumerate(_token_lists(sentences), 1)]
        if not batch:
            raise InputError("a distribution needs at least one sentence")
        for sentence in batch:
            if not sentence:
                raise InputError(f"{sentence.place()} has no words")
        if model.recipe.tags:
            require_own_tags(batch, model.vocabulary)
        encoding = model.encoder(batch)
        return model.distribution(model.part_scores(encoding), encoding.lengths)

    def _parse(
        self, sentences: Iterable[SentenceLike], options: Options, max_words: int
    ) -> list[list[TokenList]]:
        originals = _token_lists(sentences)
        views = [as_sentence(tokens, number) for number, tokens in enumerate(originals, 1)]
        results = (
            result for chunk in parse_stream(self._model, views, options, max_words) for result in chunk
        )
        return [
            [with_parse(tokens, parse) for parse in result.parses]
            for tokens, result in zip(originals, results, strict=True)
        ]


def _token_lists(sentences: Iterable[SentenceLike]) -> list[TokenList]:
    if isinstance(sentences, str | TokenList):
        raise TypeError("expected a list of sentences: put a single sentence in brackets")
    return [as_token_list(sentence) for sentence in sentences]
