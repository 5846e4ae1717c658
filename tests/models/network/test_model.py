"""Layers, scorers and batching."""

from itertools import pairwise

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from semiparse_models.network.layers import BiLSTMLayer, SharedDropout, append_one, pad
from semiparse_models.network.model import make_batches
from tests.models.support import random_model, read, with_heads


def score(model, examples):
    encoding = model.encoder([example.sentence for example in examples])
    return model.part_scores(encoding), encoding.lengths, pad([example.heads for example in examples])


def test_the_bilstm_equals_pytorchs_on_packed_sequences():
    layer, reference = BiLSTMLayer(3, 4), torch.nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    reverse = {f"{name}_reverse": weight for name, weight in layer.leftward.state_dict().items()}
    reference.load_state_dict(layer.rightward.state_dict() | reverse)
    inputs, lengths = torch.randn(3, 5, 3), torch.tensor([5, 3, 1])
    packed = reference(pack_padded_sequence(inputs, lengths, batch_first=True))[0]
    real = torch.arange(5) < lengths[:, None]
    torch.testing.assert_close(layer(inputs, lengths)[real], pad_packed_sequence(packed, True)[0][real])


def test_dropout_is_shared_across_time():
    torch.manual_seed(0)
    dropped = SharedDropout(0.5)(torch.ones(2, 5, 64))
    assert (dropped == dropped[:, :1]).all()
    assert (dropped[0] != dropped[1]).any()


def test_scores_follow_the_papers_formulas():
    sentences = read(with_heads([0, 1, 1, 1, 1]))
    for system in ("1o-span", "2o-span-headsplit"):
        model, _ = random_model(f"system={system}")
        states = []
        model.encoder.layers[-1].register_forward_hook(lambda *call, seen=states: seen.append(call[2][0]))
        scores = model.part_scores(model.encoder(sentences))
        c = states[0]
        f, b = c.chunk(2, dim=1)
        h = torch.cat([f[:-1], b[1:]], dim=1)
        pairs = {
            "arc": ((3, 5), c[5]),
            "left": ((3, 2), h[2 - 1]),
            "right": ((3, 4), h[4]),
            "span": ((2, 4, 3), h[4] - h[2 - 1]),
            "sib": ((3, 4, 5), c[5]),
        }
        for part, scorer in model.scorers.items():
            index, other = pairs[part]
            head, other = append_one(scorer.head(c[3])), scorer.other(other)
            if part == "sib":
                sibling = append_one(scorer.sibling(c[4]))
                expected = scorer.scale * torch.einsum("i,j,k,ijk", head, sibling, other, scorer.weight)
            else:
                expected = head @ scorer.weight @ append_one(other)
            torch.testing.assert_close(scores[part].dense()[0][index], expected)


@pytest.mark.parametrize("system", ["1o-span", "2o-span-headsplit"])
def test_scores_do_not_depend_on_batch_mates(system):
    model, examples = random_model(f"system={system}", "tags=true")
    examples.sort(key=lambda example: len(example.sentence))
    together, alone = (model.distribution(*score(model, batch)[:2]) for batch in (examples, examples[:1]))
    torch.testing.assert_close(together.log_partition[:1], alone.log_partition)


def test_batches_keep_to_the_budgets():
    model, _ = random_model("training.batch_cells=4000", "training.batch_words=40")
    sentences = read("".join(with_heads([0] + [1] * (n % 23)) for n in range(0, 700, 7)))
    found = make_batches(sentences, model)
    assert sorted(index for batch in found for index in batch) == list(range(len(sentences)))
    assert len(found) < len(sentences)
    lengths = [[len(sentences[index]) for index in batch] for batch in found]
    assert all(max(shorter) <= min(longer) for shorter, longer in pairwise(lengths))
    for batch in (batch for batch in lengths if len(batch) > 1):
        assert len(batch) * max(batch) <= 40
        assert len(batch) * (max(batch) + 1) ** 3 <= 4000
