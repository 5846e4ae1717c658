"""Tiny encoders, built here, with each family of tokenizer."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sentencepiece
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors

from semiparse_models import InputError, Parser
from semiparse_models.network.embedders import Spelling
from semiparse_models.network.transformer import TransformerEmbedder, load_pretrained, sliding_windows
from semiparse_models.storage.serialization import load_model
from tests.models.support import CLEAN, SMALL_NETWORK, read, run_command, toy_treebank, train_arguments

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


def generic_byte_level(folder):
    """ModernBERT's kind: all of it is in `tokenizer.json`, and `add_prefix_space` does nothing."""
    learner = ByteLevelBPETokenizer()
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    learner.train_from_iterator(TEXT, 280, special_tokens=list(special.values()))
    learner.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    learner.save(str(folder / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **special)
    ids = {
        f"{name}_token_id": number
        for name, number in [("pad", 0), ("bos", 2), ("cls", 2), ("eos", 3), ("sep", 3)]
    }
    config = transformers.ModernBertConfig(
        vocab_size=len(tokenizer), max_position_embeddings=POSITIONS, **ids, **SIZES
    )
    return tokenizer, transformers.ModernBertModel(config)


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


@pytest.fixture(scope="module", params=[wordpiece, byte_level, generic_byte_level, unigram])
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    for part in request.param(folder):
        part.save_pretrained(folder)
    return folder


def load(folder, freeze=()):
    spelling = Spelling(undoes_backslashes=True, subwords_in_context=True)
    embedder = TransformerEmbedder(*load_pretrained(str(folder)), spelling)
    embedder.freeze(freeze)
    return embedder.eval()


@pytest.fixture(scope="module")
def embedder(encoder):
    return load(encoder)


def test_a_word_is_the_mean_of_its_subwords_in_running_text(embedder):
    words = ["the", "bird", "sees"]
    inputs = embedder.tokenizer(" " + " ".join(words), return_tensors="pt")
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
        found = list(sliding_windows(length, size))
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
    assert {path.suffix for path in folder.rglob("*.*")} <= {".json", ".jsonl", ".md", ".safetensors"}

    shutil.rmtree(folder / "encoder")
    with pytest.raises(InputError, match="encoder is missing or damaged"):
        Parser.load(folder)


def test_a_missing_encoder_and_a_pattern_that_freezes_nothing_are_refused(encoder, tmp_path):
    with pytest.raises(InputError, match="cannot load the encoder"):
        load(tmp_path)
    with pytest.raises(InputError, match="'layr' matches no weight"):
        load(encoder, ["layr"])


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "toy").write_text(toy_treebank(10))
    changes = f"transformer.name={encoder}", "transformer.freeze=[]", "epochs=1", "tags=false"
    assert (
        run_command(*train_arguments(folder / "toy", folder, *changes, recipe="small", base=SMALL_NETWORK))
        == 0
    )
    return folder


def test_a_parser_is_pickled_and_shared_by_threads(trained):
    batches = [[[f"{word}{job}" for word in text.split()] for text in TEXT[:3]] for job in range(8)]
    parser = Parser.load(trained)
    expected = [parser.parse(batch, confidence=True) for batch in batches]
    copy = pickle.loads(pickle.dumps(parser))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda batch: copy.parse(batch, confidence=True), batches)) == expected


def test_a_version_1_model_keeps_the_subwords_that_it_was_trained_on(trained, encoder, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "old")
    config = json.loads((folder / "config.json").read_text())
    del config["spelling"], config["vocabulary"]["other_root_labels"]
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 1}))
    released = transformers.AutoTokenizer.from_pretrained(encoder, add_prefix_space=True)
    for word in ("the", "bird", "1\\/2"):
        assert load_model(folder).encoder.embedder.subwords(word) == released.encode(
            word, add_special_tokens=False
        )


def test_overwriting_deletes_the_encoders_files_whatever_their_names(command, tmp_path):
    original, folder = tmp_path / "original", tmp_path / "model"
    tokenizer, encoder = wordpiece(original)
    encoder.save_pretrained(original)
    tokenizer.chat_template = {"default": "a", "other": "b"}  # Each gets a file.
    tokenizer.save_pretrained(original)
    changes = f"transformer.name={original}", "transformer.freeze=[]", "epochs=1"
    command(*train_arguments(CLEAN, folder, *changes, recipe="small", base=SMALL_NETWORK))
    assert len(list(folder.glob("encoder/**/*.jinja"))) == 2
    overwrite = [*train_arguments(CLEAN, folder, "epochs=1"), "--overwrite"]
    (folder / "encoder/notes.txt").write_text("mine")
    assert "does not delete: encoder/notes.txt;" in command(*overwrite, status=1).err
    (folder / "encoder/notes.txt").unlink()
    command(*overwrite)
    assert not (folder / "encoder").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "homemade", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}},
        {"num_hidden_layers": 2, "auto_map": {"AutoModel": "own.Model"}},
    ],
    ids=["its own type", "a borrowed type"],
)
def test_an_encoder_that_needs_custom_code_is_refused_unrun(
    command, treebank, tmp_path, monkeypatch, changes
):
    for part in wordpiece(tmp_path):
        part.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.setattr("builtins.input", lambda prompt: "y")
    settings = f"transformer.name={tmp_path}", "transformer.freeze=[]"
    arguments = train_arguments(treebank, tmp_path / "model", *settings, recipe="small", base=SMALL_NETWORK)
    assert "it needs custom code" in command(*arguments, status=1).err
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "model").exists()
