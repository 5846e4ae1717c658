"""The CRF layer against pytorch-crf on the kept positions, and its schemes against regular expressions."""

import copy
import math
import pickle
import re
from itertools import product

import pytest
import torch
import torchcrf
from torch.testing import assert_close

from semiparse import UNKNOWN, LinearChain
from semiparse.nn import CRF
from tests.support.combinations import pairwise
from tests.support.parameters import BACKENDS, on_both_backends

TAGS = 5  # As in `tests/structures`, whose kernels are then reused.
BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
MASKS = {
    "none": None,
    "padding": [[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]],
    "holes": [[0, 1, 0, 1, 1, 0], [1, 1, 0, 0, 0, 1], [0, 0, 0, 0, 0, 1]],
    "an empty row": [[0, 1, 1, 0, 1, 0], [0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1]],
}
# For each scheme, its labels, and its sequences if each label is followed by a space.
SCHEMES = {
    "BIO": (BIO, r"(O |B(-\w+ )(I\2)*)*"),
    "BIOES": (
        ["S-A", "O", *(f"{x}-{y}" for y in ("A", "A-B") for x in "EIB")],
        r"(O |S\S+ |B(\S+ )(I\2)*E\2)*",
    ),
    "BILOU": (["O", "B", "I", "L", "U"], r"(O |U |B (I )*L )*"),
}


def layers(batch_first=True, **options):
    peer = torchcrf.CRF(TAGS, batch_first=True).double()
    for parameter in peer.parameters():
        torch.nn.init.normal_(parameter)
    own = CRF(TAGS, batch_first, **options).double()
    own.load_state_dict(peer.state_dict())
    return own, peer


def batch(mask):
    """Emissions and tags, with rubbish at the skipped positions, and which positions are kept."""
    kept = torch.ones(3, 6).bool() if mask is None else torch.tensor(mask).bool()
    emissions = torch.randn(3, 6, TAGS).double().where(kept[..., None], math.nan)
    return emissions.requires_grad_(), torch.randint(TAGS, (3, 6)).where(kept, 99), kept


def row_by_row(peer, emissions, tags, kept):
    def one(emissions, tags, kept):
        mask = kept[None, kept]
        return peer(emissions[None, kept], tags[None, kept], mask) if kept.any() else emissions.new_zeros(())

    return torch.stack([one(*row) for row in zip(emissions, tags, kept, strict=True)])


def with_gradients(value, emissions, layer):
    weights = torch.arange(1.0, value.numel() + 1).view_as(value)
    return value, torch.autograd.grad((value * weights).sum(), [emissions, *layer.parameters()])


def test_it_starts_as_pytorch_crf_does_and_has_its_state_dict():
    found = []
    for make in (lambda: torchcrf.CRF(TAGS), lambda: CRF(TAGS), lambda: CRF.from_labels(BIO)):
        torch.manual_seed(0)
        found.append(make().state_dict())
    assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)
    assert [list(each) for each in found[1:]] == [list(found[0])] * 2  # An optimiser's state goes by order.


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_padded_batch_gets_the_numbers_of_pytorch_crf(reduction, batch_first):
    own, peer = layers(batch_first)
    peer.batch_first = batch_first
    given = (
        torch.randn(3, 6, TAGS).double(),
        torch.randint(TAGS, (3, 6)),
        torch.tensor(MASKS["padding"]).bool(),
    )
    emissions, tags, mask = (each if batch_first else each.transpose(0, 1) for each in given)
    emissions.requires_grad_()
    assert_close(*(with_gradients(x(emissions, tags, mask, reduction), emissions, x) for x in (own, peer)))
    assert own.decode(emissions, mask) == peer.decode(emissions, mask)


@pairwise(
    {
        "mask": list(MASKS),
        "skipped_by": [torch.bool, torch.uint8, torch.int64, torch.float32, -100, "both"],
        "reduction": ["none", "sum", "mean", "token_mean"],
        "batch_first": [False, True],
        "backend": BACKENDS,
    }
)
def test_skipped_positions_are_as_if_they_were_not_there(mask, skipped_by, reduction, batch_first, backend):
    (own, peer), (emissions, tags, kept) = layers(batch_first, backend=backend), batch(MASKS[mask])
    rows = row_by_row(peer, emissions, tags, kept)
    expected = {"none": rows, "sum": rows.sum(), "mean": rows.mean(), "token_mean": rows.sum() / kept.sum()}
    if skipped_by == -100:
        given = [emissions, tags.where(kept, -100)]
    elif skipped_by == "both":
        is_odd = torch.arange(6) % 2 == 1
        given = [emissions, tags.where(kept | is_odd, -100).to(torch.int8), kept | ~is_odd]
    else:
        given = [emissions, tags, kept.to(skipped_by)]
    found = own(*(each if batch_first else each.transpose(0, 1) for each in given), reduction=reduction)
    assert_close(with_gradients(found, emissions, own), with_gradients(expected[reduction], emissions, peer))


@pairwise({"mask": list(MASKS), "batch_first": [False, True], "backend": BACKENDS})
def test_decoding_and_marginals(mask, batch_first, backend):
    (own, peer), (emissions, tags, kept) = layers(batch_first, backend=backend), batch(MASKS[mask])
    given = [x if batch_first else x.transpose(0, 1) for x in (emissions, kept)][: 1 if mask == "none" else 2]
    best = [
        peer.decode(x[None, k], k[None, k])[0] if k.any() else []
        for x, k in zip(emissions, kept, strict=True)
    ]
    assert own.decode(*given) == best
    # The gradient of the log-likelihood is the gold tags less the marginals.
    (gradient,) = torch.autograd.grad(row_by_row(peer, emissions, tags, kept).sum(), emissions)
    marginals = (tags[..., None] == torch.arange(TAGS)).double() - gradient
    assert_close(own.marginals(*given), marginals if batch_first else marginals.transpose(0, 1))


@on_both_backends
def test_the_likelihood_has_two_derivatives_and_the_marginals_one(backend):
    crf, (_, tags, kept) = layers(backend=backend)[0], batch(MASKS["an empty row"])
    emissions = torch.randn(3, 6, TAGS).double().requires_grad_()

    def likelihood(emissions, transitions):
        return torch.func.functional_call(crf, {"transitions": transitions}, (emissions, tags, kept, "none"))

    assert torch.autograd.gradgradcheck(likelihood, (emissions, crf.transitions), fast_mode=True)
    assert torch.autograd.gradcheck(lambda x: crf.marginals(x, kept), emissions, fast_mode=True)


def test_the_distribution_is_over_the_kept_positions():
    (own, peer), (emissions, tags, kept) = layers(batch_first=False), batch(MASKS["holes"])
    dist = own.distribution(emissions.transpose(0, 1), kept.T)
    assert type(dist) is LinearChain
    assert (dist.lengths.tolist(), dist.count.tolist()) == ([3, 3, 1], [TAGS**3, TAGS**3, TAGS])
    packed = tags.gather(1, (~kept).argsort(dim=1, stable=True))
    assert_close(dist.log_prob(packed), row_by_row(peer, emissions, tags, kept))
    with pytest.raises(ValueError, match="mask keeps no position of row 1"):
        own.distribution(emissions.transpose(0, 1), torch.tensor(MASKS["an empty row"]).T)


@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
@pytest.mark.parametrize("reduction", ["sum", "token_mean"])
def test_a_batch_with_nothing_to_tag_gives_zero_and_every_parameter_a_gradient(shape, reduction):
    crf = CRF.from_labels(["I-X", "B-X", "O", "B-Y", "I-Y"], batch_first=True).double()  # Tag 0 cannot begin.
    emissions, mask = torch.full((*shape, TAGS), -math.inf).double().requires_grad_(), torch.zeros(shape)
    value, gradients = with_gradients(
        crf(emissions, torch.full(shape, -100), None, reduction), emissions, crf
    )
    assert value == 0
    assert not any(each.any() for each in gradients)
    assert crf.decode(emissions, mask) == [[]] * shape[0]
    assert_close(crf.marginals(emissions, mask), torch.zeros_like(emissions))


def test_an_unknown_tag_is_summed_over():
    (own, peer), (emissions, tags, kept) = layers(), batch(MASKS["holes"])
    at = torch.tensor([0]), torch.tensor([3])
    each = [row_by_row(peer, emissions, tags.index_put(at, torch.tensor(y)), kept) for y in range(TAGS)]
    found = own(emissions, tags.index_put(at, torch.tensor(UNKNOWN)), kept, "none")
    assert_close(found, torch.cat([torch.stack(each).logsumexp(0)[:1], each[0][1:]]))


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_row_without_best_tags_is_not_decoded(value):
    emissions = torch.zeros(2, 3, TAGS).double()
    emissions[1, 1] = value
    with pytest.raises(ValueError, match="row 1 has no best tags"):
        layers()[0].decode(emissions)


def valid_sequences(scheme, n):
    labels, pattern = SCHEMES[scheme]
    every = product(range(len(labels)), repeat=n)
    return [tags for tags in every if re.fullmatch(pattern, "".join(f"{labels[y]} " for y in tags))]


@pytest.mark.parametrize("scheme", SCHEMES)
@on_both_backends
def test_only_the_sequences_of_a_scheme_have_any_probability(scheme, backend):
    labels, kept = SCHEMES[scheme][0], torch.tensor([[0, 1, 1, 0, 1, 1]]).bool()
    crf, peer = CRF.from_labels(labels, scheme, True, backend=backend), torchcrf.CRF(len(labels), True)
    crf.double().load_state_dict(peer.double().state_dict())
    valid = torch.tensor(valid_sequences(scheme, 4))
    tags, mask = torch.full((len(valid), 6), -100), torch.ones_like(valid).bool()
    tags[:, kept[0]] = valid
    for _ in range(3):
        emissions = (3 * torch.randn(1, 6, len(labels)).double()).requires_grad_()
        expected = peer(emissions[kept].expand(len(valid), -1, -1), valid, mask, "none").log_softmax(0)
        found = crf(emissions.expand(len(valid), -1, -1), tags, reduction="none")
        assert_close(with_gradients(found, emissions, crf), with_gradients(expected, emissions, peer))
        assert crf.decode(emissions, kept) == [valid[expected.argmax()].tolist()]
    assert crf.distribution(emissions, kept).count == len(valid)


@pytest.mark.parametrize("scheme", ["BIO", "BILOU"])
def test_tags_are_refused_exactly_if_no_sequence_of_the_scheme_agrees_with_them(scheme):
    crf, valid = CRF.from_labels(SCHEMES[scheme][0], scheme, True).double(), valid_sequences(scheme, 3)
    for tags in product([*range(TAGS), UNKNOWN], repeat=3):
        arguments = torch.zeros(1, 3, TAGS).double(), torch.tensor([tags])
        if any(all(y in (x, UNKNOWN) for x, y in zip(each, tags, strict=True)) for each in valid):
            assert crf(*arguments).isfinite()
        else:
            with pytest.raises(ValueError, match=f"tags break the {scheme} scheme in row 0"):
                crf(*arguments)


@pytest.mark.parametrize(
    ("scheme", "row", "message"),
    [
        ("BIO", [-100, 2, 0, 0], "position 1: 'I-PER' cannot begin a sequence"),
        ("BIO", [1, -100, -100, 4], "position 3: 'I-LOC' cannot follow 'B-PER'"),
        ("BILOU", [0, 1, 2, -100], "position 2: 'I' cannot end a sequence"),
        ("BILOU", [0, 1, 4, 0], "position 2: 'U' cannot follow 'B'"),
    ],
)
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_broken_scheme_is_reported_at_its_row_and_its_position(scheme, row, message, batch_first):
    crf, tags = CRF.from_labels(SCHEMES[scheme][0], scheme, batch_first), torch.tensor([[0] * 4, row])
    tags = tags if batch_first else tags.T
    with pytest.raises(ValueError, match=f"in row 1 at {message}"):
        crf.double()(torch.zeros(*tags.shape, TAGS), tags)


def test_valid_tags_that_the_emissions_forbid_have_no_probability():
    emissions = torch.zeros(1, 1, TAGS).index_fill(2, torch.tensor(0), -math.inf)
    assert CRF.from_labels(BIO).double()(emissions, torch.tensor([[0]])) == -math.inf


def test_a_subclass_with_the_constructor_of_pytorch_crf_can_have_a_scheme():
    class Subclass(CRF):
        def __init__(self, num_tags, batch_first=False):
            super().__init__(num_tags, batch_first)

    dist = Subclass.from_labels(BIO, backend="torch").distribution(torch.zeros(1, 1, TAGS))
    assert (dist.backend, dist.count) == ("torch", 3)


@pytest.mark.parametrize("key", [int, str])
def test_labels_may_be_a_mapping_in_any_order(key):
    id2label = {key(number): label for number, label in reversed(list(enumerate(BIO)))}
    dist = CRF.from_labels(id2label).double().distribution(torch.zeros(1, 1, TAGS))
    assert dist.marginals.emission[0, 0].nonzero()[:, 0].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("labels", "scheme", "message"),
    [
        (BIO, "IO", "scheme must be one of 'BIO', 'BIOES', 'BILOU', not 'IO'"),
        ([], "BIO", "labels must be a list"),
        ("BIO", "BIO", "labels must be a list"),
        (set(BIO), "BIO", "labels must be a list"),
        ({"O": 0, "B": 1}, "BIO", "id2label"),
        (["O", "B-X", "B-X"], "BIO", "labels has 'B-X' 2 times"),
        (["O", "[PAD]"], "BIO", r"labels has '\[PAD\]', but in the scheme BIO"),
        (["O", "BOOK"], "BIO", "labels has 'BOOK', but in the scheme BIO"),
        (["O", ""], "BIO", "labels has '', but in the scheme BIO"),
        (["O", "B-X", "L-X"], "BIOES", "begins with one of B-, I-, E-, S-"),
        (["O", "B-Y", "I-X"], "BIO", "labels has 'I-X' but not 'B-X'"),
        (BIO, "BILOU", "labels has 'B-PER' but not 'L-PER'"),
    ],
)
def test_labels_that_do_not_fit_their_scheme_are_refused(labels, scheme, message):
    with pytest.raises(ValueError, match=message):
        CRF.from_labels(labels, scheme)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"emissions": torch.zeros(4, TAGS)},
            r"emissions has shape \(4, 5\), but must be \(length, batch, num_tags\)",
        ),
        ({"emissions": torch.zeros(4, 2, 6)}, "emissions has scores for 6 tags, but num_tags is 5"),
        ({"emissions": torch.zeros(4, 2, TAGS).long()}, "emissions must hold floating-point numbers"),
        (
            {"emissions": torch.zeros(4, 2, TAGS, device="meta")},
            "emissions is on meta, but the CRF is on cpu",
        ),
        (
            {"tags": torch.zeros(2, 4).long()},
            r"tags has shape \(2, 4\), but must be \(length, batch\) = \(4, 2\)",
        ),
        ({"tags": torch.zeros(4, 2)}, "tags must hold integers, not torch.float32"),
        ({"tags": [[0, 0]] * 4}, "tags must be a tensor"),
        ({"tags": torch.tensor([[-100, 0], [0, 0], [5, 0], [0, 0]])}, "tags has 5 in row 0 at position 2"),
        (
            {"tags": torch.full((4, 2), -1)},
            "tags has -1 in row 0 at position 0, but must be in 0..4, or -100",
        ),
        ({"mask": torch.ones(4)}, r"mask has shape \(4,\)"),
        ({"mask": torch.ones(3, 2)}, r"mask has shape \(3, 2\)"),
        ({"mask": torch.eye(4, 2).log()}, "mask has -inf in row 0 at position 1, but must be 0 or 1"),
        ({"reduction": "max"}, "reduction must be one of"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        CRF(TAGS)(**{"emissions": torch.zeros(4, 2, TAGS), "tags": torch.zeros(4, 2).long(), **change})


@pytest.mark.parametrize(("name", "value"), [("num_tags", 0), ("num_tags", BIO), ("backend", "cuda")])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        CRF(**{"num_tags": TAGS, name: value})


def rebuilt_from_the_meta_device(crf):
    """As `from_pretrained` builds a model."""
    with torch.device("meta"):
        empty = CRF.from_labels(BIO).double()
    empty.to_empty(device="cpu").load_state_dict(crf.state_dict())
    return empty


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda crf: pickle.loads(pickle.dumps(crf)), rebuilt_from_the_meta_device]
)
def test_a_copy_keeps_its_scheme(copied):
    crf, emissions = CRF.from_labels(BIO).double(), torch.randn(6, 3, TAGS).double()
    expected = crf.marginals(emissions)
    assert_close(copied(crf).marginals(emissions), expected, rtol=0, atol=0)
    assert repr(copied(crf)) == "CRF(num_tags=5, batch_first=False, scheme='BIO')"


def test_a_nan_stays_in_its_row_and_out_of_the_skipped_positions():
    crf, (emissions, tags, kept) = layers()[0], batch(MASKS["holes"])
    spoilt = emissions.index_put((torch.tensor(2), torch.tensor(5)), emissions.new_tensor(math.nan))
    found, clean = (crf(each, tags, kept, "none") for each in (spoilt, emissions))
    assert found[2].isnan()
    assert_close(*(with_gradients(each[:2], emissions, crf) for each in (found, clean)))
    assert not crf.marginals(spoilt, kept)[~kept].any()
