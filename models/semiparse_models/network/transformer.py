"""Word embeddings from a pretrained Hugging Face encoder. Code that comes with an encoder is never run.

Importing this module takes seconds, so it is imported only for a recipe that has a transformer.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from semiparse_models.errors import InputError, is_out_of_memory, one_line
from semiparse_models.network.embedders import CACHED_WORDS, Embedder, Spelling

_CONTEXT = "a"


_DEFAULT_MAX_POSITIONS = 512

_CUSTOM_CODE = "it needs custom code, which a model folder neither holds nor runs; choose another encoder"


class Subwords:
    """Maps a word to its subword IDs. It is cached, thread-safe and picklable."""

    def __init__(self, tokenizer: Any, spelling: Spelling) -> None:
        self._tokenizer, self._spelling = tokenizer, spelling
        self._lock = threading.Lock()  # A tokenizer stores the options of each call in itself.
        self._cached = lru_cache(CACHED_WORDS)(self._tokenize_word)
        self._context = self._tokenize(_CONTEXT)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._tokenizer, self._spelling)

    def __call__(self, word: str) -> list[int]:
        return self._cached(self._spelling.normalize(word))

    def _tokenize_word(self, word: str) -> list[int]:
        in_context = self._spelling.subwords_in_context and word.strip()
        subwords = self._after_a_word(word) if in_context else self._tokenize(word)
        return subwords or [self._tokenizer.unk_token_id or 0]

    def _after_a_word(self, word: str) -> list[int]:
        """Tokenize as in running text. Some tokenizers mark a word's start only after a space."""
        subwords, skipped = self._tokenize(f"{_CONTEXT} {word}"), len(self._context)
        # A vocabulary may have pieces that reach across a space.
        return subwords[skipped:] if subwords[:skipped] == self._context else self._tokenize(f" {word}")

    def _tokenize(self, text: str) -> list[int]:
        with self._lock:
            # A word that looks like `[SEP]` is text like any other.
            return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]


def sliding_windows(length: int, size: int) -> Iterator[tuple[range, range]]:
    """Yield windows that overlap by half, each with the positions for which it has the most context."""
    starts = [*range(0, length - size, max(size // 2, 1)), max(length - size, 0)]
    done = 0
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        end = length if following is None else (following + start + size) // 2
        yield range(start, min(start + size, length)), range(done, end)
        done = end


class TransformerEmbedder(Embedder):
    """Embeds a word as the mean of its subwords' states in the encoder's last layer."""

    def __init__(self, model: Any, tokenizer: Any, spelling: Spelling) -> None:
        super().__init__(model.config.hidden_size, spelling)
        if getattr(model, "pooler", None) is not None and isinstance(model.pooler, nn.Module):
            model.pooler.requires_grad_(False)  # No word vector passes through it.
        self.model, self.tokenizer = model, tokenizer
        probe = tokenizer("a", return_special_tokens_mask=True)
        is_special = probe["special_tokens_mask"]
        self.prefix = probe["input_ids"][: is_special.index(0)]
        self.suffix = probe["input_ids"][len(is_special) - is_special[::-1].index(0) :]
        self.window_size = self._position_limit() - len(self.prefix) - len(self.suffix)
        self.subwords = Subwords(tokenizer, spelling)

    def freeze(self, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            matches = [weight for name, weight in self.model.named_parameters() if fnmatchcase(name, pattern)]
            if not matches:
                raise InputError(f"transformer.freeze: {pattern!r} matches no weight of the encoder")
            for weight in matches:
                weight.requires_grad_(False)

    def save_assets(self, folder: Path) -> None:
        _save_assets(self.model, self.tokenizer, folder)

    def length(self, words: Sequence[str]) -> int:
        return sum(len(self.subwords(word)) for word in words)

    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        inputs: list[Tensor] = []
        rows: list[int] = []  # For each subword, the window and the position that its vector comes from.
        columns: list[int] = []
        counts: list[int] = []
        for words in sentences:
            by_word = [self.subwords(word) for word in words]
            counts += map(len, by_word)
            subwords = [subword for word in by_word for subword in word]
            for window, central in sliding_windows(len(subwords), self.window_size):
                rows += [len(inputs)] * len(central)
                columns += [len(self.prefix) + position - window.start for position in central]
                inputs.append(torch.tensor(self.prefix + subwords[window.start : window.stop] + self.suffix))
        device = self.model.device
        padded = pad_sequence(inputs, batch_first=True, padding_value=-1).to(device)
        is_real = padded >= 0
        states = self.model(
            input_ids=padded.where(is_real, self.tokenizer.pad_token_id or 0), attention_mask=is_real.long()
        ).last_hidden_state
        indices = torch.tensor(rows, device=device) * padded.shape[1] + torch.tensor(columns, device=device)
        starts = torch.tensor([0, *counts[:-1]], device=device).cumsum(0)
        return nn.functional.embedding_bag(indices, states.flatten(0, 1).float(), starts, mode="mean")

    def _position_limit(self) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", 0)
        # RoBERTa-style models number positions from the padding index plus one.
        table = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        if (padding := getattr(table, "padding_idx", None)) is not None:
            positions -= padding + 1
        return min(positions if positions > 0 else _DEFAULT_MAX_POSITIONS, self.tokenizer.model_max_length)


def load_pretrained(name: str) -> tuple[Any, Any]:
    """Load a pretrained encoder and its tokenizer, by Hub name or from a folder."""
    try:
        model, tokenizer = _load_model(name), _load_tokenizer(name)
        _check_reloads(model, tokenizer)
    except Exception as error:  # Each architecture and tokenizer fails in its own way.
        if is_out_of_memory(error):
            raise
        reason = _CUSTOM_CODE if "trust_remote_code" in str(error) else one_line(error)
        raise InputError(f"cannot load the encoder {name}: {reason}") from None
    return model, tokenizer


def _save_assets(model: Any, tokenizer: Any, folder: Path) -> None:
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def load_assets(folder: Path) -> tuple[Any, Any]:
    """Rebuild a saved encoder, with random weights, and its tokenizer."""
    config = transformers.AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    model = _auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)
    return model, _load_tokenizer(folder, local_files_only=True)


def _load_model(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    model, report = _auto_class(config).from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # A custom model may reuse a built-in `model_type`. Its own weights are then reported as missing.
    if getattr(config, "auto_map", None) and any("pooler" not in key for key in report["missing_keys"]):
        raise InputError(_CUSTOM_CODE)
    return model


def _check_reloads(model: Any, tokenizer: Any) -> None:
    """Fail before training, not after it, if the saved model could not be loaded again."""
    with TemporaryDirectory() as folder, torch.device("meta"):
        _save_assets(model, tokenizer, Path(folder))
        rebuilt, _ = load_assets(Path(folder))
    if rebuilt.state_dict().keys() != model.state_dict().keys():
        raise InputError(
            "its saved configuration builds a different network, so the trained model would not load"
        )


def _auto_class(config: Any) -> Any:
    """The class that builds the model, or for an encoder-decoder such as T5, only its encoder."""
    has_encoder_class = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if has_encoder_class else transformers.AutoModel


def _load_tokenizer(name: str | Path, **options: bool) -> Any:
    # The prefix space matters to models that tokenize each word by itself.
    return transformers.AutoTokenizer.from_pretrained(
        name, add_prefix_space=True, trust_remote_code=False, **options
    )
