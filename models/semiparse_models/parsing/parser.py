"""`Parser`, the public Python API."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Self

import torch
from conllu import TokenList

from semiparse import DependencyStructure
from semiparse_models import limits
from semiparse_models.errors import InputError, log_warnings
from semiparse_models.network.model import Model
from semiparse_models.network.vocabulary import require_known_tagset, require_tagger
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import calibration_warnings, parse_all, skip_warnings
from semiparse_models.segmenting.decoding import split_sentences, split_text
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.storage.folder import find_model, find_segmenter
from semiparse_models.storage.serialization import Networks, load_networks
from semiparse_models.treebank.token_lists import SentenceLike, as_sentence, as_token_list, with_parse


class Parser:
    """A trained dependency parser. Get one from `Parser.load`.

    `parse_text` takes running text. The other methods take a list of sentences. Each is a list of words, a
    `conllu.TokenList`, or a string that holds one sentence of raw text. They do not modify their input,
    and an empty sentence gives an empty result. A parser is thread-safe and can be pickled.
    """

    def __init__(self, model: Model, segmenter: Segmenter | None = None) -> None:
        self._networks = Networks(model, segmenter)

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        *,
        segmenter: str | PathLike[str] | None = None,
    ) -> Self:
        """Load a model folder, or with no argument the English model that comes with the package.

        A string such as `owner/name` that is not a folder names a model on the Hugging Face Hub.
        `segmenter` names a second model in the same way, whose segmenter is used to split raw text.
        A model without a segmenter of its own needs one to parse strings.

        Raises:
            InputError: If the folder is missing, damaged, or from a newer version, or the device is absent.
        """
        return cls(*load_networks(find_model(folder), device, find_segmenter(segmenter)))

    def parse(
        self,
        sentences: Iterable[SentenceLike],
        *,
        confidence: bool = False,
        keep_heads: bool = False,
        mbr: bool = False,
        max_words: int = limits.PARSED_WORDS,
        tag: bool = False,
    ) -> list[TokenList]:
        """Return a copy of each sentence with its heads and labels filled in.

        Args:
            sentences: What to parse.
            confidence: Add `HeadProb` and `LabelProb` to each word's `misc`, and `tree_prob` to the metadata.
            keep_heads: Keep the heads and labels that are filled in, and predict the rest.
            mbr: Choose the tree with the most expected correct heads, in place of the best-scoring one.
            max_words: A longer sentence is returned with `None` for its heads, and a warning is logged.
            tag: Also write the lemmas, tags and features that the model has. A string always gets them.
        """
        options = Options(confidence=confidence, keep_heads=keep_heads, mbr=mbr, tag=tag)
        return [parses[0] for parses in self._parse(sentences, options, max_words)]

    def parse_text(
        self, text: str, *, confidence: bool = False, mbr: bool = False, max_words: int = limits.PARSED_WORDS
    ) -> list[TokenList]:
        """Split running text into sentences, and fill every column that the model predicts.

        Each word's `misc` has its offsets: `text[misc["start_char"] : misc["end_char"]]` is the word as it
        was typed. The words of a contraction such as `del` (`de` + `el`) share the token's offsets.
        A sentence that starts a paragraph has `newpar` in its metadata, and the first has `newdoc` too.
        The other arguments are those of `parse`.
        """
        if not isinstance(text, str):
            raise TypeError(f"expected one string of running text, not {text!r:.80}")
        sentences, tag = split_text(self._require_segmenter(), text), self._networks.model.tagger is not None
        return self.parse(sentences, confidence=confidence, mbr=mbr, max_words=max_words, tag=tag)

    def kbest(
        self,
        sentences: Iterable[SentenceLike],
        k: int,
        *,
        confidence: bool = False,
        keep_heads: bool = False,
        max_words: int = limits.PARSED_WORDS,
        tag: bool = False,
    ) -> list[list[TokenList]]:
        """Up to `k` distinct trees for each sentence, best first, with `rank` and `score` in their metadata.

        The other arguments are those of `parse`.
        """
        options = Options(confidence=confidence, keep_heads=keep_heads, kbest=k, tag=tag)
        return self._parse(sentences, options, max_words)

    @torch.no_grad()
    def distribution(self, sentences: Iterable[SentenceLike]) -> DependencyStructure:
        """The distribution over trees for these sentences, as one padded batch of a `semiparse` structure.

        If the system is projective, a non-projective arc appears in its lifted form.
        """
        model = self._networks.model
        batch = [
            as_sentence(tokens, number)
            for number, tokens in enumerate(self._token_lists(_as_list(sentences)), 1)
        ]
        if not batch:
            raise InputError("a distribution needs at least one sentence")
        for sentence in batch:
            if not sentence:
                raise InputError(f"{sentence.location()} has no words")
        if model.recipe.tags:
            require_known_tagset(batch, model.vocabulary)
        encoded = model.encoder(batch)
        return model.distribution(model.part_scores(encoded), encoded.lengths)

    def _parse(
        self, sentences: Iterable[SentenceLike], options: Options, max_words: int
    ) -> list[list[TokenList]]:
        model, given = self._networks.model, _as_list(sentences)
        if options.tag:
            require_tagger(model.vocabulary)
        wants_tags = [options.tag or isinstance(sentence, str) for sentence in given]
        originals = self._token_lists(given)
        converted = [as_sentence(tokens, number) for number, tokens in enumerate(originals, 1)]
        results = parse_all(model, converted, replace(options, tag=any(wants_tags)), max_words)
        log_warnings(calibration_warnings(model, options) + skip_warnings(results))
        return [
            [
                with_parse(tokens, parse, model.vocabulary.columns if tag and not result.skipped else ())
                for parse in result.parses
            ]
            for tokens, tag, result in zip(originals, wants_tags, results, strict=True)
        ]

    def _token_lists(self, sentences: Sequence[SentenceLike]) -> list[TokenList]:
        texts = [each for each in sentences if isinstance(each, str)]
        split = iter(split_sentences(self._require_segmenter(), texts) if texts else [])
        return [next(split) if isinstance(each, str) else as_token_list(each) for each in sentences]

    def _require_segmenter(self) -> Segmenter:
        return self._networks.require_segmenter("Parser.load(..., segmenter=MODEL)")


def _as_list(sentences: Iterable[SentenceLike]) -> list[SentenceLike]:
    if isinstance(sentences, str | TokenList):
        raise TypeError("expected a list of sentences: put a single sentence in brackets, or call parse_text")
    return list(sentences)
