"""The layers and those that they replace, on the same random scores."""

from __future__ import annotations

import torch
import torchcrf
from contenders import Call
from two_sequences import log_probabilities, targets_of
from with_labels import OURS, PYTORCH_CRF, assert_same, scores_of, with_gradients

from semiparse import CTC
from semiparse.nn import CRF
from semiparse.nn.functional import ctc_loss


def crf(
    sentences: int, words: int, count: int, kept_share: float, device: torch.device | str = "cpu"
) -> tuple[dict[str, Call], dict[str, Call]]:
    """The loss with its backward pass, and `decode`. The peer's input has its holes closed in advance."""
    generator = torch.Generator().manual_seed(0)
    (emissions,) = scores_of((sentences, words, count), device=device)
    tags = torch.randint(count, (sentences, words), generator=generator).to(device)
    mask = torch.rand(sentences, words, generator=generator).to(device) < kept_share
    order = (~mask).argsort(dim=1, stable=True)[:, : mask.sum(1).max()]
    compact = emissions.detach().take_along_dim(order[..., None], dim=1).requires_grad_()
    compact_tags, compact_mask = tags.gather(1, order), mask.gather(1, order)
    own = CRF(count, batch_first=True, backend="compiled").to(device)
    peer = torchcrf.CRF(count, batch_first=True).to(device)
    own.load_state_dict(peer.state_dict())
    losses = {
        OURS: with_gradients(lambda: -own(emissions, tags, mask), emissions, *own.parameters()),
        PYTORCH_CRF: with_gradients(
            lambda: -peer(compact, compact_tags, compact_mask), compact, *peer.parameters()
        ),
    }
    best = {
        OURS: lambda: own.decode(emissions, mask),
        PYTORCH_CRF: torch.no_grad()(lambda: peer.decode(compact, compact_mask)),
    }
    (by_emission, *by_parameter), (by_compact, *by_peers_parameter) = (call() for call in losses.values())
    assert_same([by_emission[mask], *by_parameter], [by_compact[compact_mask], *by_peers_parameter])
    assert best[OURS]() == best[PYTORCH_CRF]()
    return losses, best


def ctc(
    sentences: int, frames: int, labels: int, classes: int, device: torch.device | str = "cpu"
) -> dict[str, Call]:
    """The loss with its backward pass. The functions get concatenated targets, and take the mean."""
    log_probs, targets = log_probabilities(frames, sentences, classes), targets_of(sentences, labels, classes)
    log_probs, targets = log_probs.detach().to(device).requires_grad_(), targets.to(device)
    lengths = torch.full((sentences,), frames), torch.full((sentences,), labels)
    arguments = log_probs, targets.flatten(), *lengths
    assert_same(ctc_loss(*arguments, backend="compiled"), torch.nn.functional.ctc_loss(*arguments))
    return {
        OURS: with_gradients(lambda: ctc_loss(*arguments, backend="compiled"), log_probs),
        "PyTorch's": with_gradients(lambda: torch.nn.functional.ctc_loss(*arguments), log_probs),
        "the class `CTC`": with_gradients(
            lambda: CTC(log_probs.transpose(0, 1), targets, lengths, backend="compiled").log_partition,
            log_probs,
        ),
    }
