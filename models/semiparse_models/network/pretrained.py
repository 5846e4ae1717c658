"""Loading a Hugging Face encoder and its tokenizer. No code that comes with them is ever run."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers

from semiparse_models.errors import InputError, is_out_of_memory, one_line

_USUAL_ASSETS = {"config.json", "tokenizer.json", "tokenizer_config.json"}
_CUSTOM_CODE = "it needs custom code, which a model folder neither holds nor runs; choose another encoder"


def load_pretrained(name: str) -> tuple[Any, Any]:
    """The encoder that a recipe names, with its weights, and its tokenizer."""
    try:
        model, tokenizer = _load_model(name), _load_tokenizer(name)
        _rehearse_loading(model, tokenizer)
    except Exception as error:  # Each architecture and tokenizer fails in its own way.
        if is_out_of_memory(error):
            raise
        reason = _CUSTOM_CODE if "trust_remote_code" in str(error) else one_line(error)
        raise InputError(f"cannot load the encoder {name}: {reason}") from None
    return model, tokenizer


def save_assets(model: Any, tokenizer: Any, folder: Path) -> None:
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def load_assets(folder: Path) -> tuple[Any, Any]:
    """The encoder that `save_assets` described, ready to be given its weights, and its tokenizer."""
    config = transformers.AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    model = _auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)
    return model, _load_tokenizer(folder, local_files_only=True)


def foreign_assets(folder: Path) -> list[str]:
    """The files that `save_assets` did not write. Tokenizers have many names for theirs, so it is asked."""
    with TemporaryDirectory() as again:
        with suppress(Exception):  # If it is damaged, only the usual names are known.
            _load_tokenizer(folder, local_files_only=True).save_pretrained(again)
        return sorted(_files_in(folder) - _files_in(Path(again)) - _USUAL_ASSETS)


def _files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


def _load_model(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    model, report = _auto_class(config).from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # Custom code may borrow a known architecture's name. That one is then built, and stays at random.
    if getattr(config, "auto_map", None) and any("pooler" not in key for key in report["missing_keys"]):
        raise InputError(_CUSTOM_CODE)
    return model


def _rehearse_loading(model: Any, tokenizer: Any) -> None:
    """Fail now, and not after hours of training, if the saved model could not be built again."""
    with TemporaryDirectory() as folder, torch.device("meta"):
        save_assets(model, tokenizer, Path(folder))
        rebuilt, _ = load_assets(Path(folder))
    if rebuilt.state_dict().keys() != model.state_dict().keys():
        raise InputError(
            "its saved configuration builds another network, so the trained model would not load"
        )


def _auto_class(config: Any) -> Any:
    """For T5 and its kin, the class that builds the encoder alone."""
    has_encoder_class = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if has_encoder_class else transformers.AutoModel


def _load_tokenizer(name: str | Path, **options: bool) -> Any:
    # The prefix space matters to models that tokenize each word by itself.
    return transformers.AutoTokenizer.from_pretrained(
        name, add_prefix_space=True, trust_remote_code=False, **options
    )
