"""A chart that is too large is computed in segments, with the same results."""

import pytest
import torch
from torch.testing import assert_close

from semiparse import CTC, DTW, Eisner, LinearChain, SemiMarkov
from tests.support.schedules import always_launch
from tests.support.tensors import seeded

KIB = 2**10


def has_checkpoints(dist, query):
    return "with checkpoints" in str(dist.compiled(query).schedule)


def ctc(max_bytes):
    targets = torch.randint(1, 3, (2, 130), generator=seeded())
    emission = torch.randn(2, 400, 3, dtype=torch.float64, generator=seeded())
    return CTC(emission, targets, ([400, 97], [130, 0]), max_bytes=max_bytes)


def test_every_query_is_the_same_to_the_bit():
    whole, in_segments = ctc(2**30), ctc(600 * KIB)
    assert (has_checkpoints(whole, "argmax"), has_checkpoints(in_segments, "argmax")) == (False, True)
    for query in (
        lambda d: (d.argmax, d.max, d.topk(3), d.kmax(3)),
        lambda d: (d.log_partition, d.marginals.emission, d.sample(2, seeded())),
    ):
        assert_close(query(in_segments), query(whole), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("structure", "shapes"),
    [
        (DTW, {"match": (1, 70, 45)}),
        (LinearChain, {"emission": (1, 150, 5), "transition": (5, 5)}),  # It has a matrix product.
        (SemiMarkov, {"segment": (1, 150, 3, 3), "transition": (3, 3)}),  # It looks back three steps.
    ],
)
def test_any_chart_with_a_bounded_lookback_can_have_them(structure, shapes, monkeypatch):
    scores = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    expected = structure(scores).marginals
    always_launch(monkeypatch)
    monkeypatch.setattr("semiparse.backends.launcher._LARGE_CHART_BYTES", 0)
    monkeypatch.setattr("semiparse.backends.launcher._LARGE_CHART_RATIO", 0)
    assert has_checkpoints(structure(scores), "marginals")
    assert_close(structure(scores).marginals, expected)
    assert not has_checkpoints(Eisner(torch.zeros(1, 5, 5, dtype=torch.float64)), "marginals")


def test_a_long_alignment_fits_a_small_share_of_its_chart():
    """The whole chart would take 256 MB."""
    targets = torch.randint(1, 3, (1, 2000))
    path = torch.nn.functional.pad(targets[..., None], (1, 2)).flatten(1)
    emission = 5 * torch.nn.functional.one_hot(path, 3) + torch.rand(1, 8000, 3, dtype=torch.float64)
    assert torch.equal(CTC(emission, targets, max_bytes=8 * 2**20).argmax, path)


def test_what_does_not_fit_even_so_is_refused():
    with pytest.raises(MemoryError, match="400 × 130 words would need"):
        _ = ctc(50 * KIB).argmax
