"""Tiny encoders, built here, with each of the three kinds of tokenizer."""

import shutil

import pytest
import sentencepiece
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from semiparse_models import InputError, Parser
from semiparse_models.network.pretrained import load_pretrained
from semiparse_models.network.spelling import SPELLING
from semiparse_models.network.transformer import TransformerEmbedder, windows
from semiparse_models.recipes.schema import TransformerSettings
from semiparse_models.storage.folder import load_model
from tests.models.support import SMALL_NETWORK, read, toy_treebank, train_arguments

TEXT = [" ".join(sentence.words) + " ( )" for sentence in read(toy_treebank(50))]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
POSITIONS = 16


def wordpiece(folder):
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "dog", *".()[]", *letters]
    pieces += [f"##{letter}" for letter in letters]
    tokenizer = transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=POSITIONS, **SIZES)
    return tokenizer, transformers.BertModel(config)


def byte_level(folder):
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(TEXT, 280, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    learner.save_model(str(folder))
    tokenizer = transformers.RobertaTokenizer.from_pretrained(folder)
    config = transformers.RobertaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=POSITIONS + 2, **SIZES
    )
    return tokenizer, transformers.RobertaModel(config)


def unigram(folder):
    with open(folder / "spiece.model", "wb") as file:
        special = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT), model_writer=file, vocab_size=27, minloglevel=2, **special
        )
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0, model_max_length=POSITIONS)
    config = transformers.T5Config(
        vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2
    )
    return tokenizer, transformers.T5Model(config)


@pytest.fixture(scope="module", params=[wordpiece, byte_level, unigram])
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    for part in request.param(folder):
        part.save_pretrained(folder)
    return folder


def load(folder, freeze=()):
    settings = TransformerSettings(name=str(folder), learning_rate=1e-3, freeze=list(freeze))
    return TransformerEmbedder(*load_pretrained(settings), SPELLING).eval()


@pytest.fixture(scope="module")
def embedder(encoder):
    return load(encoder)


def test_a_word_is_the_mean_of_its_subwords_in_running_text(embedder):
    words = ["the", "bird", "sees"]
    inputs = embedder.tokenizer(" ".join(words), return_tensors="pt")
    states = embedder.model(inputs["input_ids"]).last_hidden_state[0]
    owners = torch.tensor([-1 if word is None else word for word in inputs.word_ids()])
    assert (owners >= 0).sum() > len(words)
    expected = torch.stack([states[owners == word].mean(0) for word in range(len(words))])
    torch.testing.assert_close(embedder([words]), expected)


def test_odd_words_reach_the_tokenizer_as_text(embedder):
    tokenizer = embedder.tokenizer
    assert embedder.subwords("") == [tokenizer.unk_token_id]
    assert all(embedder.subwords(word) for word in ("\u200b", "\xad", " "))
    assert embedder.subwords("-LRB-") == embedder.subwords("(") != [tokenizer.unk_token_id]
    assert embedder.subwords(tokenizer.pad_token) != [tokenizer.pad_token_id]


def test_a_long_sentence_is_windowed_and_batch_mates_do_not_matter(embedder):
    assert embedder.window_size + len(embedder.prefix) + len(embedder.suffix) == POSITIONS
    long, short = " ".join(TEXT[:6]).split(), ["the", "dog"]
    together = embedder([short, long])
    assert together.shape == (len(short) + len(long), 16)
    torch.testing.assert_close(together, torch.cat([embedder([short]), embedder([long])]))
    changed = embedder([[*long[:-1], "dog"]])
    torch.testing.assert_close(changed[0], together[2])
    assert not torch.allclose(changed[-1], together[-1])


@pytest.mark.parametrize("size", [1, 2, 7, 8])
def test_windows_cover_each_position_once_with_context(size):
    for length in range(1, 40):
        found = list(windows(length, size))
        assert [position for _, central in found for position in central] == list(range(length))
        for window, central in found:
            assert len(window) == min(size, length)
            for position in central:
                assert position - window.start >= min(size // 4, position)
                assert window.stop - 1 - position >= min(size // 4, length - 1 - position)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_trained_model_loads_without_the_original_encoder(
    command, encoder, embedder, write, tmp_path, frozen
):
    original = shutil.copytree(encoder, tmp_path / "original")
    changes = [f"transformer.name={original}", f"transformer.freeze={['*'] if frozen else []}", "epochs=1"]
    treebank, folder = write(toy_treebank(20)), tmp_path / "model"
    command(*train_arguments(treebank, folder, *changes, recipe="small", base=SMALL_NETWORK))
    shutil.rmtree(original)

    saved = load_model(folder).encoder.embedder
    words = ["the", "bird", "sees", "Zoë"]
    assert [saved.subwords(word) for word in words] == [embedder.subwords(word) for word in words]
    assert torch.allclose(saved([words]), embedder([words])) == frozen
    assert len(read(command("parse", treebank, "--model", folder).out)) == 20
    assert {path.suffix for path in folder.rglob("*.*")} <= {".json", ".jsonl", ".safetensors"}

    shutil.rmtree(folder / "encoder")
    with pytest.raises(InputError, match="encoder is missing or damaged"):
        Parser.load(folder)


def test_a_missing_encoder_and_a_pattern_that_freezes_nothing_are_refused(encoder, tmp_path):
    with pytest.raises(InputError, match="cannot load the encoder"):
        load(tmp_path)
    with pytest.raises(InputError, match="'layr' matches no weight"):
        load(encoder, ["layr"])
