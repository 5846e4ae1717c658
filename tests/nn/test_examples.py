"""The scripts in `docs/examples` learn their data, with a tiny encoder that starts from random weights."""

import json
import re
import runpy
import string
from difflib import SequenceMatcher

import pytest
import torch
import transformers
from torch.testing import assert_close

from semiparse.nn import CRF
from tests.manual import ROOT

TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


def example(name):
    return runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"))


@pytest.fixture
def bert(tmp_path):
    """Each letter is a piece, so most positions are skipped."""
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
    transformers.BertTokenizer({piece: k for k, piece in enumerate(pieces)}).save_pretrained(tmp_path)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), **TINY)).save_pretrained(tmp_path)
    return str(tmp_path)


def test_the_token_classifier_learns_its_tags(bert, capsys):
    script = example("token_classification")
    script["main"](bert, steps=40, learning_rate=1e-2)
    assert capsys.readouterr().out.splitlines()[-4:] == [": ".join(each) for each in script["DATA"]]


def test_the_speech_model_has_the_same_loss_and_learns_its_transcript(tmp_path, capsys):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]
    (tmp_path / "vocab.json").write_text(json.dumps({letter: k for k, letter in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(
        tmp_path
    )
    convolutions = {
        "conv_dim": [32],
        "conv_kernel": [400],
        "conv_stride": [320],
        "num_conv_pos_embeddings": 8,
    }
    config = transformers.Wav2Vec2Config(vocab_size=len(letters), **TINY, **convolutions)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)

    script = example("speech_recognition")
    script["main"](str(tmp_path), steps=120, learning_rate=1e-2)
    *steps, transcript = capsys.readouterr().out.splitlines()
    own, models = torch.tensor([list(map(float, re.findall(r"\d+\.\d+", line))) for line in steps]).T
    assert_close(own, models, rtol=1e-4, atol=1e-4)
    assert SequenceMatcher(None, transcript, script["TRANSCRIPT"]).ratio() > 0.8


class BertWithCRF(transformers.BertPreTrainedModel):
    """As the manual has it."""

    def __init__(self, config):
        super().__init__(config)
        self.bert, self.crf = transformers.BertModel(config), CRF.from_labels(config.id2label)
        self.post_init()

    def _init_weights(self, module):
        super()._init_weights(module)
        if isinstance(module, CRF):
            module.reset_parameters()


def test_a_crf_inside_a_pretrained_model_is_initialised_saved_and_loaded(bert, tmp_path):
    model = BertWithCRF.from_pretrained(bert, id2label=dict(enumerate(["O", "B-X", "I-X", "B-Y", "I-Y"])))
    assert all(0 < each.abs().max() <= 0.1 for each in model.crf.parameters())
    model.save_pretrained(tmp_path / "tagger")
    loaded, emissions = BertWithCRF.from_pretrained(tmp_path / "tagger"), torch.randn(4, 2, 5).double()
    assert_close(loaded.crf.marginals(emissions), model.crf.marginals(emissions), rtol=0, atol=0)
